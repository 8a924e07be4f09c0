"""Keeps the broker's subscriptions equal to what the engine listens to."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial

from ..runtime.errors import Code, Rejected
from .link import Done, Link
from .loopback import Loopback
from .session import Session

AT_ONCE = 1024
VERBS = ("start", "start.cbor", "signal", "signal.cbor", "cancel", "resume")


def command_filters(prefix: str, *, all_of_it: bool) -> list[str]:
    """Without `all_of_it` they leave out the events, whose echo would crowd commands out of the broker's queue."""
    if all_of_it:
        return [f"{prefix}/#"]
    return [f"{prefix}/+", f"{prefix}/+/+", *(f"{prefix}/+/{verb}/+/#" for verb in VERBS)]


class Subscriptions:
    """Requests go out in order, and the broker answers them in order."""

    def __init__(
        self,
        commands: list[str],
        session: Session,
        on_granted: Callable[[str], None],
        report: Callable[[str, Rejected], None],
    ) -> None:
        self.asked = self.answered = 0
        self.refused_commands = False
        self._commands = commands
        self._session = session
        self._on_granted = on_granted
        self._report = report
        self._wanted = dict.fromkeys(commands)
        self._fetches: dict[Done, str] = {}  # Kept until done, as a connection may end first.
        self._queue: deque[tuple[str, Done | None]] = deque()
        self._progress = asyncio.Event()
        self._link: Link | None = None
        self._loopback: Loopback

    def listen(self, topic_filter: str) -> None:
        self._wanted[topic_filter] = None
        self._ask(topic_filter)

    def unlisten(self, topic_filter: str) -> None:
        del self._wanted[topic_filter]
        self._ask(topic_filter)

    def fetch_retained(self, topic_filter: str, done: Done) -> None:
        self._fetches[done] = topic_filter
        self._ask(topic_filter, done)

    def open(self, link: Link, loopback: Loopback) -> None:
        """Subscribing again does no harm, and a broker may have restarted from an old copy of the session."""
        self._link, self._loopback, self.refused_commands = link, loopback, False
        for topic_filter in [*self._wanted, *(self._session.filters.values.keys() - self._wanted.keys())]:
            self._ask(topic_filter)
        for done, topic_filter in self._fetches.items():
            self._ask(topic_filter, done)

    async def settled(self) -> None:
        """Wait for the answers to all that has been asked so far."""
        asked = self.asked
        while self.answered < asked:
            self._progress.clear()
            await self._progress.wait()

    def close(self) -> None:
        self._link, self.answered = None, self.asked
        self._queue.clear()

    def send(self) -> None:
        link, queue = self._link, self._queue
        while link and queue and self.asked - len(queue) - self.answered < AT_ONCE:
            topic_filter, fetched = queue.popleft()
            if topic_filter in self._wanted:
                done = partial(self._subscribed, topic_filter, fetched)
                link.subscribe(topic_filter, done, retained=bool(fetched), keep_flag=topic_filter in self._commands)
            else:
                link.unsubscribe(topic_filter, partial(self._unsubscribed, topic_filter, fetched))

    def _ask(self, topic_filter: str, fetched: Done | None = None) -> None:
        if self._link:
            self.asked += 1
            self._queue.append((topic_filter, fetched))
            self._link.wake()

    def _subscribed(self, topic_filter: str, fetched: Done | None, granted: bool) -> None:
        self.answered += 1
        self._progress.set()
        if not granted:
            self.refused_commands |= topic_filter in self._commands
            self._report(topic_filter, Rejected(Code.FORBIDDEN, "the broker does not let the bridge subscribe to this"))
        elif topic_filter not in self._session.filters.values:
            self._session.add(topic_filter)
            self._on_granted(topic_filter)
        if fetched:  # Retained messages follow the SUBACK, and nothing marks their end.
            self._loopback.sync(partial(self._fetched, fetched))

    def _unsubscribed(self, topic_filter: str, fetched: Done | None, _: bool) -> None:
        self.answered += 1
        self._progress.set()
        self._session.remove(topic_filter)
        if fetched:
            self._fetched(fetched)

    def _fetched(self, done: Done) -> None:
        if self._fetches.pop(done, None) is not None:
            done()
