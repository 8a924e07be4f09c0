"""The retained messages that a session is owed for its new subscriptions."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from .retained import Retained

if TYPE_CHECKING:
    from .hub import Hub
    from .session import Session

EVENT_QOS = 1


class Snapshots:
    """Feeds a session only as fast as its client reads, and holds one page of the engine's events at a time.

    A message that waits here is dropped if a live one on its topic goes ahead of it, since it is now stale.
    """

    def __init__(self, hub: Hub, session: Session) -> None:
        self._hub = hub
        self._session = session
        self._waiting: OrderedDict[str, tuple[Retained, str]] = OrderedDict()
        self._pages: OrderedDict[str, AsyncIterator[list[tuple[str, bytes]]]] = OrderedDict()
        self._reading: asyncio.Task[None] | None = None
        self._live_while_reading: set[str] = set()

    def add(self, topic_filter: str) -> None:
        for message in self._hub.retained.match(topic_filter):
            self._waiting[message.topic] = message, topic_filter
        self._pages[topic_filter] = self._hub.service.retained(topic_filter)
        self.advance()

    def supersede(self, topic: str) -> None:
        self._waiting.pop(topic, None)
        if self._reading is not None:
            self._live_while_reading.add(topic)

    def cancel(self) -> None:
        if self._reading is not None:
            self._reading.cancel()
        self._session.snapshots = None

    def advance(self) -> None:
        session = self._session
        while self._waiting and session.has_room:
            topic, (message, topic_filter) = self._waiting.popitem(last=False)
            if (granted := session.subscriptions.get(topic_filter)) is not None:
                session.offer(topic, message.payload, min(granted, message.qos), message.expires_at, True, False)
        if self._waiting or self._reading is not None:
            return
        if self._pages:
            self._reading = asyncio.Task(self._read_page())
        else:
            session.snapshots = None

    async def _read_page(self) -> None:
        """Filters take turns, so a narrow one is not kept waiting by one that matches every run."""
        topic_filter, pages = self._pages.popitem(last=False)
        self._live_while_reading.clear()
        page = None
        try:
            if topic_filter in self._session.subscriptions:
                page = await anext(pages, None)
        except Exception as error:  # To go on would leave the client with a gap that it cannot see.
            if self._session.connection is not None:
                self._session.connection.drop(f"its retained events cannot be read: {error}")
        finally:
            self._reading = None
        if page is not None:
            self._pages.setdefault(topic_filter, pages)
            for topic, payload in page:
                if topic not in self._live_while_reading:
                    self._waiting[topic] = Retained(topic, payload, EVENT_QOS), topic_filter
        self._live_while_reading.clear()
        self.advance()
