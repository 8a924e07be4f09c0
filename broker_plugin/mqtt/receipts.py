"""Acknowledgements that wait for the disk. They leave in the order in which their packets came [4.6.0-2]."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from .limits import BACKLOG_BYTES, BACKLOG_MESSAGES, PENDING_BYTES, PENDING_MESSAGES
from .link import Link


class Wait(Enum):
    EFFECT = auto()  # The commit of something that may change what runs listen for.
    COMMIT = auto()  # Any other commit.
    TURN = auto()  # Only the acknowledgements before it.


@dataclass(slots=True)
class Backlog:
    """What all connections have waiting for the disk."""

    messages: int = 0
    size: int = 0

    @property
    def full(self) -> bool:
        return self.messages > BACKLOG_MESSAGES or self.size > BACKLOG_BYTES


class Receipts:
    """The engine reports commits in the order asked, so each report belongs to the oldest entry."""

    def __init__(self, link: Link, backlog: Backlog) -> None:
        self._backlog = backlog
        self._link = link
        self._entries: deque[tuple[bytes, int, Wait]] = deque()
        self._bytes = 0
        self._holding = False
        self._when_settled: Callable[[], None] | None = None
        self.effects = 0

    def expect(self, ack: bytes, size: int, wait: Wait) -> Callable[[], None]:
        """Hold `ack`, which is empty at QoS 0, until the returned function is called."""
        self._entries.append((ack, size, wait))
        self._bytes += size
        if wait is not Wait.TURN:
            self._backlog.messages += 1
            self._backlog.size += size
        if wait is Wait.EFFECT:
            self.effects += 1
        if (len(self._entries) > PENDING_MESSAGES or self._bytes > PENDING_BYTES) and not self._holding:
            self._holding = True
            self._link.hold()
        return self._committed

    def send_now(self, ack: bytes) -> None:
        """For an acknowledgement that has no place in the order of publishes."""
        self._link.send(ack)

    def send_in_turn(self, ack: bytes) -> None:
        if not ack:
            return
        if self._entries:
            self.expect(ack, 0, Wait.TURN)
        else:
            self._link.send(ack)

    def when_settled(self, callback: Callable[[], None]) -> None:
        if self._entries:
            self._when_settled = callback
        else:
            callback()

    def _committed(self) -> None:
        entries = self._entries
        ack, size, wait = entries.popleft()
        self._bytes -= size
        self._backlog.messages -= 1
        self._backlog.size -= size
        if wait is Wait.EFFECT:
            self.effects -= 1
        if ack:
            self._link.send(ack)
        while entries and entries[0][2] is Wait.TURN:
            self._link.send(entries.popleft()[0])
        if self._holding and len(entries) < PENDING_MESSAGES // 2 and self._bytes < PENDING_BYTES // 2:
            self._holding = False
            self._link.release()
        if self._when_settled is not None and not entries:
            self._when_settled()
