"""Retained messages on ordinary topics. The engine's are a view of its store, and are not kept here."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from ...packets.fields import is_safe_text
from .link import log
from .message import ApplicationMessage
from .session_store import SessionStore, Space

LEVEL_BYTES = 400  # About what one level of the tree takes in memory.
SAVE_SECONDS = 3  # How long changes at QoS 0 are collected for one commit.
SWEEP_SECONDS = 10  # At the limit, all messages are searched for expired ones at most this often.


class RetainedMessages:
    def __init__(self, store: SessionStore, now: Callable[[], int], max_bytes: int) -> None:
        self._store = store
        self._now = now
        self._max_bytes = max_bytes
        self._tree = TopicTree()
        self._unsaved: set[str] = set()
        self._saving: asyncio.TimerHandle | None = None
        self._next_sweep = 0
        self.refused = 0
        self.by_topic = self._tree.by_topic

    async def restore(self) -> None:
        for _, message in await self._store.read(Space.RETAINED, ApplicationMessage):
            if is_safe_text(message.topic):
                self._tree.insert(message)
            else:  # Format 1 could hold such a topic.
                log.warning("Removed the retained message on %.200r, since clients refuse such a topic", message.topic)
                self._store.delete(Space.RETAINED, (message.topic,))
        self._without_expired(list(self.by_topic.values()))

    def save(self) -> None:
        """Commit the changes at QoS 0."""
        if self._saving is not None:
            self._saving.cancel()
            self._saving = None
        for topic in list(self._unsaved):
            self._write(topic)
        self._store.commit(lambda: None)

    def keep(self, message: ApplicationMessage) -> None:
        """Replace the message on its topic. An empty payload clears it [3.3.1-6]."""
        topic = message.topic
        if self._tree.size + message.size + LEVEL_BYTES > self._max_bytes and self._now() >= self._next_sweep:
            self._next_sweep = self._now() + SWEEP_SECONDS * 10**6
            self._without_expired(list(self.by_topic.values()))
        previous = self.by_topic.get(topic)
        kept = bool(message.payload) and self._admits(message, previous)
        if kept:
            self._tree.insert(message)
        elif previous is not None:
            self._tree.remove(topic)
        if (kept and not message.fleeting) or (previous and not previous.fleeting) or topic in self._unsaved:
            if message.qos or message.from_workflow or message.fleeting:
                self._write(topic)
            else:
                self._unsaved.add(topic)
                self._saving = self._saving or asyncio.get_running_loop().call_later(SAVE_SECONDS, self.save)

    def match(self, topic_filter: str) -> list[ApplicationMessage]:
        return self._without_expired(self._tree.match(topic_filter))

    def _without_expired(self, messages: list[ApplicationMessage]) -> list[ApplicationMessage]:
        """The expired ones are also removed from the tree and the disk."""
        found, now = [], self._now()
        for message in messages:
            if message.expires_at is not None and message.expires_at <= now:
                self._tree.remove(message.topic)
                self._write(message.topic)
            else:
                found.append(message)
        return found

    def _write(self, topic: str) -> None:
        self._unsaved.discard(topic)
        if (message := self.by_topic.get(topic)) is None or message.fleeting:
            self._store.delete(Space.RETAINED, (topic,))
        else:
            self._store.put(Space.RETAINED, (topic,), message)

    def _admits(self, message: ApplicationMessage, previous: ApplicationMessage | None) -> bool:
        growth = message.size - (previous.size if previous else -LEVEL_BYTES)
        if message.from_workflow or growth <= 0 or self._tree.size + growth <= self._max_bytes:
            return True
        self.refused += 1
        if self.refused.bit_count() == 1:  # Logged ever more rarely: at each power of two.
            log.warning(
                "Retained messages are at max_retained_bytes, so one on %.200r is delivered but not kept (%d so far)",
                message.topic,
                self.refused,
            )
        return False


class _Level:
    __slots__ = ("below", "message")

    def __init__(self) -> None:
        self.below: dict[str, _Level] = {}
        self.message: ApplicationMessage | None = None


class TopicTree:
    """Messages by topic, so that a filter visits only the branches that it matches."""

    def __init__(self) -> None:
        self._root = _Level()
        self.size = 0
        self.by_topic: dict[str, ApplicationMessage] = {}

    def match(self, topic_filter: str) -> list[ApplicationMessage]:
        levels = [self._root]
        for name in topic_filter.split("/"):
            if name == "+":
                levels = [child for level in levels for child in self._children(level)]
            elif name == "#":
                for level in levels:  # The list grows as it is walked, until it holds every descendant.
                    levels.extend(self._children(level))
            else:
                levels = [level.below[name] for level in levels if name in level.below]
        return [level.message for level in levels if level.message is not None]

    def _children(self, level: _Level) -> list[_Level]:
        if level is self._root:  # A wildcard does not match a leading `$` [4.7.2-1].
            return [child for name, child in level.below.items() if not name.startswith("$")]
        return list(level.below.values())

    def insert(self, message: ApplicationMessage) -> None:
        level = self._root
        for name in message.topic.split("/"):
            if name not in level.below:
                level.below[name] = _Level()
                self.size += LEVEL_BYTES
            level = level.below[name]
        self.size += message.size - (level.message.size if level.message else 0)
        level.message = self.by_topic[message.topic] = message

    def remove(self, topic: str) -> None:
        self.size -= self.by_topic.pop(topic).size
        level, steps = self._root, []
        for name in topic.split("/"):
            steps.append((level, name))
            level = level.below[name]
        level.message = None
        for parent, name in reversed(steps):
            if parent.below[name].message is not None or parent.below[name].below:
                break
            del parent.below[name]
            self.size -= LEVEL_BYTES
