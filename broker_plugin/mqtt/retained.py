"""Retained messages on ordinary topics. The engine's are a view of its store, and are not kept here."""

from __future__ import annotations

from collections.abc import Callable

import msgspec

from .ledger import Ledger, Space


class Retained(msgspec.Struct, array_like=True, gc=False):
    topic: str
    payload: bytes
    qos: int
    expires_at: int | None = None
    durable: bool = False


class _Level:
    __slots__ = ("below", "message")

    def __init__(self) -> None:
        self.below: dict[str, _Level] = {}
        self.message: Retained | None = None


class RetainedMessages:
    """A tree of topics, so that a filter visits only the branches that it matches."""

    def __init__(self, ledger: Ledger, now: Callable[[], int]) -> None:
        self._ledger = ledger
        self._now = now
        self._root = _Level()
        self.by_topic: dict[str, Retained] = {}

    async def restore(self) -> None:
        for _, message in await self._ledger.read(Space.RETAINED, Retained):
            self._insert(message)

    def keep(self, message: Retained) -> None:
        """Replace the message on its topic. An empty payload clears it [3.3.1-10]."""
        previous = self.by_topic.get(message.topic)
        if message.durable and message.payload:
            self._ledger.put(Space.RETAINED, (message.topic,), message)
        elif previous is not None and previous.durable:
            self._ledger.delete(Space.RETAINED, (message.topic,))
        if message.payload:
            self._insert(message)
        elif previous is not None:
            self._remove(message.topic)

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
            level = level.below.get(name) or level.below.setdefault(name, _Level())
        level.message = self.by_topic[message.topic] = message

    def _remove(self, topic: str) -> None:
        del self.by_topic[topic]
        level, steps = self._root, []
        for name in topic.split("/"):
            steps.append((level, name))
            level = level.below[name]
        level.message = None
        for parent, name in reversed(steps):
            if parent.below[name].message is not None or parent.below[name].below:
                break
            del parent.below[name]
