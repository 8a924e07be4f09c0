"""Acknowledgements that wait for the disk. They leave in the order in which their packets came [4.6.0-2].

Their number also keeps the engine's queue short: a client that has had its share waits for the commit, while one that
sends a message now and then is never held, and finds little ahead of it.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from ...packets.ack_queue import AckQueue
from .limits import BACKLOG_BYTES, BACKLOG_MESSAGES, ENGINE_MESSAGES, PENDING_BYTES, PENDING_MESSAGES
from .link import PacketLink


class AckWait(Enum):
    EFFECT = auto()  # The commit of something that may change what runs listen for.
    COMMIT = auto()  # Any other commit.


_EFFECT = AckWait.EFFECT


@dataclass(slots=True)
class Backlog:
    """What all connections have waiting for the disk."""

    store_is_failing: Callable[[], bool]
    messages: int = 0
    size: int = 0
    held: int = 0  # Connections that are held because they have had their share.

    @property
    def full(self) -> bool:
        return self.messages > BACKLOG_MESSAGES or self.size > BACKLOG_BYTES


class PendingAcks:
    def __init__(self, link: PacketLink, backlog: Backlog) -> None:
        self._backlog = backlog
        self.link = link
        self._queue: AckQueue[AckWait] = AckQueue(link.send)
        self._entries = self._queue.entries
        self._postponed: deque[list[bytes]] = deque()  # Acks whose turn has come, for each `postpone` under way.
        self._held = False
        self._release_at = -1  # While held, the number of entries at which the link goes on.
        self._when_settled: Callable[[], None] | None = None
        self.effects = 0

    def expect(self, ack: bytes, size: int, wait: AckWait | None) -> Callable[[], None]:
        """Hold `ack`, which is empty at QoS 0, until the returned function is called."""
        entries, backlog = self._entries, self._backlog
        self._queue.hold(ack, size, wait)
        if wait is not None:
            backlog.messages += 1
            backlog.size += size
        if wait is _EFFECT:
            self.effects += 1
        count = len(entries)
        had_share = count > 1 and (backlog.messages >= ENGINE_MESSAGES or count * (backlog.held + 1) >= ENGINE_MESSAGES)
        # No client is held for its share while the store fails, since a held client gets no answer to its pings.
        if had_share and count < PENDING_MESSAGES and backlog.store_is_failing():
            had_share = False
        if (had_share or self._queue.size > PENDING_BYTES) and not self._held:
            self._held, self._release_at = True, count // 2
            backlog.held += 1
            self.link.hold()
        return self._committed

    def replace_oldest(self, ack: bytes) -> None:
        """For a command that was refused, just before its commit is reported."""
        self._entries[0] = (ack, *self._entries[0][1:])

    def postpone(self) -> Callable[[], None]:
        """No ack leaves, not even the oldest, until the returned function reports one more commit."""
        self._postponed.append([])
        self._queue.send = self._postponed[-1].append
        self.expect(b"", 0, AckWait.COMMIT)
        return self._send_postponed

    def send_in_turn(self, ack: bytes) -> None:
        if not ack:
            return
        if self._entries:
            self.expect(ack, 0, None)
        else:
            self.link.send(ack)

    def when_settled(self, callback: Callable[[], None]) -> None:
        if self._entries:
            self._when_settled = callback
        else:
            callback()

    def _send_postponed(self) -> None:
        for ack in self._postponed.popleft():
            self.link.send(ack)
        if not self._postponed:
            self._queue.send = self.link.send
        self._committed()

    def _committed(self) -> None:
        entries = self._entries
        size, wait = self._queue.release()
        self._backlog.messages -= 1
        self._backlog.size -= size
        if wait is _EFFECT:
            self.effects -= 1
        if len(entries) <= self._release_at and self._queue.size < PENDING_BYTES // 2:
            self._release_at = -1
            asyncio.get_running_loop().call_soon(self._release)  # After the rest of this commit's reports.
        if self._when_settled is not None and not entries:
            self._when_settled()

    def _release(self) -> None:
        self._held = False
        self._backlog.held -= 1
        self.link.release()
