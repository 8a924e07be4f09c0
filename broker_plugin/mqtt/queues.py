"""The messages that wait for one client, and which of them it loses when they are too many."""

from collections import deque
from collections.abc import Callable, Reversible
from enum import IntEnum

import msgspec

from .limits import Limits


class Stage(IntEnum):
    NEW = 0
    SENT = 1  # Or perhaps sent, after a restart.
    RELEASED = 2  # QoS 2 only: the client has the message, and PUBREL is what remains to be sent.


class Delivery(msgspec.Struct, array_like=True, gc=False):
    topic: str
    payload: bytes
    qos: int
    retain: bool
    expires_at: int | None
    size: int
    number: int = 0  # Counts a session's messages at QoS 1 and 2. The packet id follows from it.
    stage: Stage = Stage.NEW
    stored: bool = False
    unsynced: bool = False  # Its stage is not on disk yet. To act on it now could repeat it after a crash.
    from_workflow: bool = False  # At QoS 1 or 2.

    @property
    def packet_id(self) -> bytes:
        return (self.number % 65535 + 1).to_bytes(2)


class Queue:
    """A full queue loses its oldest message, so that the last one on a topic is still the newest.

    A run believes that its publish is on its way, so other traffic must not push that out. It is spared:
    it moves to a second line of the same size, which leaves first, and only its like can push it out of that.
    """

    __slots__ = ("_limits", "_lose", "_rest", "_spared", "_spared_bytes", "length", "size")

    def __init__(self, limits: Limits, lose: Callable[[Delivery], None]) -> None:
        self._limits = limits
        self._lose = lose
        self._spared: deque[Delivery] = deque()
        self._spared_bytes = 0
        self._rest: deque[Delivery] = deque()
        self.length = 0
        self.size = 0

    @property
    def first(self) -> Delivery:
        return (self._spared or self._rest)[0]

    def append(self, delivery: Delivery) -> None:
        rest, spared = self._rest, self._spared
        rest.append(delivery)
        self.length += 1
        self.size += delivery.size
        while self._is_over(rest, self.size - self._spared_bytes):
            if (oldest := rest.popleft()).from_workflow:
                spared.append(oldest)
                self._spared_bytes += oldest.size
                while self._is_over(spared, self._spared_bytes):
                    self._lose(self.take())
            else:
                self.length -= 1
                self.size -= oldest.size
                self._lose(oldest)

    def put_back(self, deliveries: Reversible[Delivery]) -> None:
        """Those that were in flight go first, and are spared too: the client may be waiting for their PUBREL."""
        for delivery in reversed(deliveries):
            self._spared.appendleft(delivery)
            self._spared_bytes += delivery.size
            self.length += 1
            self.size += delivery.size

    def take(self) -> Delivery:
        if self._spared:
            delivery = self._spared.popleft()
            self._spared_bytes -= delivery.size
        else:
            delivery = self._rest.popleft()
        self.length -= 1
        self.size -= delivery.size
        return delivery

    def _is_over(self, line: deque[Delivery], size: int) -> bool:
        limits = self._limits
        return len(line) > limits.max_queued_messages or (size > limits.max_queued_bytes and len(line) > 1)
