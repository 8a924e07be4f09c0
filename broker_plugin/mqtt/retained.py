"""Retained messages on ordinary topics. The engine's are a view of its store, and are not kept here."""

from __future__ import annotations

from collections.abc import Callable

import msgspec

from .ledger import Ledger, Space
from .link import log

LEVEL_BYTES = 400  # About what one level of the tree takes in memory.


class Retained(msgspec.Struct, array_like=True, gc=False):
    topic: str
    payload: bytes
    qos: int
    expires_at: int | None = None
    durable: bool = False  # On disk from the start. The others are there only between a clean stop and a start.
    fleeting: bool = False  # Untrue after a restart, so never on disk.

    @property
    def size(self) -> int:
        return len(self.topic) + len(self.payload)


class _Level:
    __slots__ = ("below", "message")

    def __init__(self) -> None:
        self.below: dict[str, _Level] = {}
        self.message: Retained | None = None


class RetainedMessages:
    """A tree of topics, so that a filter visits only the branches that it matches."""

    def __init__(self, ledger: Ledger, now: Callable[[], int], max_bytes: int) -> None:
        self._ledger = ledger
        self._now = now
        self._max_bytes = max_bytes
        self._bytes = 0
        self._root = _Level()
        self.refused = 0
        self.by_topic: dict[str, Retained] = {}

    async def restore(self) -> None:
        for _, message in await self._ledger.read(Space.RETAINED, Retained):
            self._insert(message)
            if not message.durable:  # Its changes are not written, so a later crash would bring back a stale one.
                self._ledger.delete(Space.RETAINED, (message.topic,))

    def save(self) -> None:
        """Call before the engine's last commit."""
        for message in self.by_topic.values():
            if not message.durable and not message.fleeting:
                self._ledger.put(Space.RETAINED, (message.topic,), message)
                message.durable = True
        self._ledger.commit(lambda: None)

    def keep(self, message: Retained) -> None:
        """Replace the message on its topic. An empty payload clears it [3.3.1-10]."""
        previous = self.by_topic.get(message.topic)
        if message.durable and message.payload:
            self._ledger.put(Space.RETAINED, (message.topic,), message)
        elif previous is not None and previous.durable:
            self._ledger.delete(Space.RETAINED, (message.topic,))
        if message.payload and self._admits(message, previous):
            self._insert(message)
        elif previous is not None:
            self._remove(message.topic)

    def _admits(self, message: Retained, previous: Retained | None) -> bool:
        growth = message.size - (previous.size if previous else -LEVEL_BYTES)
        if message.durable or growth <= 0 or self._bytes + growth <= self._max_bytes:
            return True
        self.refused += 1
        if self.refused.bit_count() == 1:  # Ever more rarely.
            log.warning(
                "Retained messages are at max_retained_bytes, so one on %.200r is delivered but not kept (%d so far)",
                message.topic,
                self.refused,
            )
        return False

    def match(self, topic_filter: str) -> list[Retained]:
        found = []
        for message in [level.message for level in self._levels(topic_filter) if level.message is not None]:
            if message.expires_at is not None and message.expires_at <= self._now():
                self.keep(Retained(message.topic, b"", 0))
            else:
                found.append(message)
        return found

    def _levels(self, topic_filter: str) -> list[_Level]:
        levels = [self._root]
        for name in topic_filter.split("/"):
            if name == "+":
                levels = [child for level in levels for child in self._children(level)]
            elif name == "#":
                for level in levels:  # The list grows as it is walked, until it holds every descendant.
                    levels.extend(self._children(level))
            else:
                levels = [level.below[name] for level in levels if name in level.below]
        return levels

    def _children(self, level: _Level) -> list[_Level]:
        if level is self._root:  # A wildcard does not match a leading `$` [4.7.2-1].
            return [child for name, child in level.below.items() if not name.startswith("$")]
        return list(level.below.values())

    def _insert(self, message: Retained) -> None:
        level = self._root
        for name in message.topic.split("/"):
            if name not in level.below:
                level.below[name] = _Level()
                self._bytes += LEVEL_BYTES
            level = level.below[name]
        self._bytes += message.size - (level.message.size if level.message else 0)
        level.message = self.by_topic[message.topic] = message

    def _remove(self, topic: str) -> None:
        self._bytes -= self.by_topic.pop(topic).size
        level, steps = self._root, []
        for name in topic.split("/"):
            steps.append((level, name))
            level = level.below[name]
        level.message = None
        for parent, name in reversed(steps):
            if parent.below[name].message is not None or parent.below[name].below:
                break
            del parent.below[name]
            self._bytes -= LEVEL_BYTES
