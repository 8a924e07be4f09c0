"""Finds out what the broker retains on one topic, by subscribing to it for a moment.

A first marker follows what runs have published, so no older replay is under way once it is back. Whatever the broker
replays between then and the marker that follows the subscription is the answer.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial

from ..runtime.model.records import MessageProperties
from .outbox import Outbox
from .subscriptions import BridgeSubscriptions, count_down

OnRetained = Callable[[bytes, MessageProperties | None], None]


class TopicReads:
    def __init__(self, outbox: Outbox, subscriptions: BridgeSubscriptions) -> None:
        self._outbox = outbox
        self._subscriptions = subscriptions
        self._fetching: Counter[str] = Counter()
        self._replays = 0
        self._newest: dict[str, tuple[int, bytes, MessageProperties | None]] = {}  # Each begins with its number.

    def read(self, topic: str, done: OnRetained) -> None:
        self._outbox.when_sent(partial(self._fetch, topic, done))

    def replayed(self, topic: str, payload: bytes, properties: MessageProperties | None) -> None:
        if topic in self._fetching:
            self._replays += 1
            self._newest[topic] = (self._replays, payload, properties)

    def _fetch(self, topic: str, done: OnRetained) -> None:
        self._fetching[topic] += 1
        self._subscriptions.fetch_retained(topic, partial(self._fetched, topic, self._replays, done))

    def _fetched(self, topic: str, replays_before: int, done: OnRetained) -> None:
        n, payload, properties = self._newest.get(topic, (0, b"", None))
        if count_down(self._fetching, topic):
            self._newest.pop(topic, None)
        if n > replays_before:
            done(payload, properties)
        else:
            done(b"", None)
