"""Keeps the broker's subscriptions equal to what the engine listens to."""

from __future__ import annotations

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ..packets.client import NO_LOCAL, NO_RETAINED, RETAIN_AS_PUBLISHED
from ..packets.codes import REFUSED
from ..runtime.errors import Code, Rejected
from ..topics.commands import COMMANDS, OPERATE
from .link import BridgeLink, OnAcknowledged, ReportRejection
from .loopback import Loopback
from .session import BridgeSession
from .subscription_ids import device_id, subscription_id

K = TypeVar("K")

AT_ONCE = 1024


def command_filters(prefix: str, *, all_of_it: bool) -> list[str]:
    """Without `all_of_it` they leave out the events, whose echo would crowd commands out of the broker's queue."""
    if all_of_it:
        return [f"{prefix}/#"]
    longer = [f"{prefix}/+/{spelling}/+/#" for spec in COMMANDS for spelling in spec.spellings]
    return [f"{prefix}/+", f"{prefix}/+/+", *longer, f"{prefix}/+/{OPERATE}/+/#"]


def covers_of(topic_filter: str) -> list[str]:
    """Other filters that together match all that this one does."""
    if not topic_filter.endswith("#"):
        return [f"{topic_filter}/#"]
    return [each for each in (f"{topic_filter[:-1]}+/#", topic_filter[:-2]) if each]


class BridgeSubscriptions:
    """Requests go out in order, and the broker answers them in order.

    On MQTT 5 messages keep their retain flag, which tells the clearing of a topic from an empty reading. So while a
    filter's retained messages are fetched, one that is published just then would pass for a replay. Covering filters
    stand for that time, and by those it comes as what it is.
    """

    def __init__(
        self,
        commands: list[str],
        session: BridgeSession,
        on_granted: Callable[[str], None],
        report: ReportRejection,
    ) -> None:
        self.asked = self.answered = 0
        self.refused_commands = False
        self._commands = commands
        self._session = session
        self._on_granted = on_granted
        self._report = report
        self._wanted = dict.fromkeys(commands)
        self._fetches: dict[OnAcknowledged, str] = {}  # Kept until done, as a connection may end first.
        self._fetching: Counter[str] = Counter()
        self._covers: Counter[str] = Counter()
        self._renewing: set[str] = set()
        self._queue: deque[tuple[str, OnAcknowledged | None]] = deque()
        self._progress = asyncio.Event()
        self._link: BridgeLink | None = None
        self._loopback: Loopback

    def listen(self, topic_filter: str) -> None:
        self._wanted[topic_filter] = None
        self._ask(topic_filter)

    def unlisten(self, topic_filter: str) -> None:
        del self._wanted[topic_filter]
        self._ask(topic_filter)

    def fetch_retained(self, topic_filter: str, done: OnAcknowledged) -> None:
        self._fetches[done] = topic_filter
        if self._link:
            self._fetch(self._link, topic_filter, done)

    def open(self, link: BridgeLink, loopback: Loopback) -> None:
        """Subscribing again does no harm, and a broker may have restarted from an old copy of the session."""
        self._link, self._loopback, self.refused_commands = link, loopback, False
        for topic_filter in [*self._wanted, *(self._session.filters.values.keys() - self._wanted.keys())]:
            self._ask(topic_filter)
        for done, topic_filter in self._fetches.items():
            self._fetch(link, topic_filter, done)

    async def settled(self) -> None:
        """Wait for the answers to all that has been asked so far."""
        asked = self.asked
        while self.answered < asked:
            self._progress.clear()
            await self._progress.wait()

    async def renew(self) -> None:
        """End and begin each of the runs' subscriptions, as Mosquitto keeps the options that one was made with."""
        filters = [each for each in self._wanted if each not in self._commands]
        for topic_filter in filters:
            self._cover(topic_filter)
        await self.settled()
        for topic_filter in filters:
            if all(cover in self._session.filters.values for cover in covers_of(topic_filter)):
                self._renewing.add(topic_filter)
                self._ask(topic_filter)
        for topic_filter in filters:
            self._uncover(topic_filter)
        await self.settled()

    def close(self) -> None:
        self._link, self.answered = None, self.asked
        self._queue.clear()
        self._fetching.clear()
        self._covers.clear()
        self._renewing.clear()

    def send(self) -> None:
        link, queue = self._link, self._queue
        while link and queue and self.asked - len(queue) - self.answered < AT_ONCE:
            topic_filter, fetched = queue.popleft()
            if not (topic_filter in self._wanted or topic_filter in self._covers or topic_filter in self._fetching):
                link.unsubscribe([topic_filter], partial(self._unsubscribed, topic_filter))
                continue
            if topic_filter in self._renewing:
                self._renewing.remove(topic_filter)
                link.unsubscribe([topic_filter])
            options = NO_LOCAL | (0 if fetched else NO_RETAINED | (RETAIN_AS_PUBLISHED if link.has_ids else 0))
            if topic_filter in self._commands:
                identifier = subscription_id(topic_filter)
            else:
                identifier = device_id(topic_filter, fetching=bool(fetched))
            done = partial(self._subscribed, topic_filter, fetched)
            link.subscribe([topic_filter], done, options=options, identifier=identifier)

    def _fetch(self, link: BridgeLink, topic_filter: str, done: OnAcknowledged) -> None:
        self._fetching[topic_filter] += 1
        if link.has_ids:
            self._cover(topic_filter)
        self._ask(topic_filter, done)

    def _cover(self, topic_filter: str) -> None:
        for cover in covers_of(topic_filter):
            self._covers[cover] += 1
            if self._covers[cover] == 1 and cover not in self._wanted:
                self._ask(cover)

    def _uncover(self, topic_filter: str) -> None:
        for cover in covers_of(topic_filter):
            if count_down(self._covers, cover) and cover not in self._wanted:
                self._ask(cover)

    def _ask(self, topic_filter: str, fetched: OnAcknowledged | None = None) -> None:
        if self._link:
            self.asked += 1
            self._queue.append((topic_filter, fetched))
            self._link.wake()

    def _subscribed(self, topic_filter: str, fetched: OnAcknowledged | None, reason: int) -> None:
        self.answered += 1
        self._progress.set()
        if reason < REFUSED:
            if topic_filter not in self._session.filters.values:
                self._session.add(topic_filter)
                self._on_granted(topic_filter)
        elif fetched or topic_filter in self._wanted:
            self.refused_commands |= topic_filter in self._commands
            self._report(topic_filter, Rejected(Code.FORBIDDEN, "the broker does not let the bridge subscribe to this"))
        if fetched:  # Retained messages follow the SUBACK, and nothing marks their end.
            self._loopback.sync(partial(self._fetched, fetched))

    def _unsubscribed(self, topic_filter: str, _: int) -> None:
        self.answered += 1
        self._progress.set()
        self._session.remove(topic_filter)

    def _fetched(self, done: OnAcknowledged) -> None:
        topic_filter = self._fetches.pop(done)
        has_ids = self._link is not None and self._link.has_ids
        if count_down(self._fetching, topic_filter) and (has_ids or topic_filter not in self._wanted):
            self._ask(topic_filter)
        if has_ids:
            self._uncover(topic_filter)
        done()


def count_down(counts: Counter[K], key: K) -> bool:
    """Subtract one from the key's count, and return whether that was the last."""
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
    return key not in counts
