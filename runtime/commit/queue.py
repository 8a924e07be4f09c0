"""Messages that go through the store: those for another node's shard, and those that a batch has no room for.

A stored message is deleted in the commit that handles it, so it acts once. A batch begins with the oldest of them, and
while older ones are still stored every new message is stored too, so none overtakes another.

A device's message is the exception. It may reach thousands of runs that turn it down, so it is stored only for another
node, or behind others of its kind.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import or_

from msgspec import msgpack

from ..model.messages import Deliver, EngineMessage, ToLock, ToNode, ToRun, Triggered, message_types
from ..model.rows import DeferredMessage, StoredMessage
from ..store.base import Store
from ..store.batch import Batch
from ..store.damage import UNREADABLE, Finding
from ..store.keys import identity_key
from ..store.shards import LEADER, shard_of

BATCH_BYTES = 64 * 2**20

decode_message: Callable[[bytes], EngineMessage] = msgpack.Decoder(reduce(or_, message_types())).decode


def address(message: EngineMessage) -> int:
    if isinstance(message, ToRun):
        return shard_of(message.id)
    if isinstance(message, ToLock):
        return shard_of(message.lock)
    return -message.node if isinstance(message, ToNode) else LEADER


class MessageQueue:
    def __init__(self, store: Store) -> None:
        self.waiting = True  # The store may have messages for this node.
        self.backlog = False  # It will still have some after the open batch.
        self._store = store
        self._shards = store.shards
        self._without_device_input: frozenset[int] | None = None  # The shards for which no device message is stored.

    async def collect(self, limit: int) -> list[StoredMessage]:
        self.waiting = False
        stored, self.backlog = await self._store.stored_messages(limit, BATCH_BYTES)
        self.waiting |= self.backlog
        if not self.backlog:
            self._without_device_input = self._shards.held
        return stored

    def put_back(self) -> None:
        """The open batch has failed, so what it has collected is still stored."""
        self.waiting, self._without_device_input = True, None

    def may_overtake(self, message: EngineMessage) -> bool:
        return type(message) in (Deliver, Triggered) and self._without_device_input is self._shards.held

    def read(self, row: StoredMessage | DeferredMessage) -> EngineMessage | None:
        """The message in a row, or None if it is damaged, which is reported."""
        try:
            return decode_message(row.message)
        except UNREADABLE:
            self._store.findings.report(Finding("a message between runs", row=(type(row), identity_key(row.identity))))
            return None

    def is_here(self, message: EngineMessage) -> bool:
        return self._shards.all or address(message) in self._shards.held

    def send(self, batch: Batch, message: EngineMessage, reply: tuple[int, int] | None = None) -> None:
        shard = address(message)
        batch.stored_messages.append(StoredMessage(0, shard, msgpack.encode(message), reply))
        if shard in self._shards.held:
            self.waiting = self.backlog = True
        elif shard < 0 and -shard == self._store.node:
            self.waiting = True
