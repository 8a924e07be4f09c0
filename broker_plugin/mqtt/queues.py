"""The messages that wait for one client, and which of them it loses when they are too many."""

from collections import deque
from collections.abc import Callable, Iterator, Reversible
from enum import IntEnum
from itertools import chain

import msgspec

from .limits import QUEUED_BYTES, QUEUED_MESSAGES, STORED_BYTES, STORED_MESSAGES, Limits


class Stage(IntEnum):
    NEW = 0
    SENT = 1  # Or perhaps sent, after a restart.
    RELEASED = 2  # QoS 2 only: the client has the message, and PUBREL is what remains to be sent.


class Delivery(msgspec.Struct, array_like=True, gc=False):
    topic: str
    payload: bytes | None  # None while it is on disk alone, in the row that `body` names.
    qos: int
    retain: bool
    expires_at: int | None
    size: int
    number: int = 0  # Counts a session's messages at QoS 1 and 2. The packet id and order follow from it.
    stage: Stage = Stage.NEW
    stored: bool = False
    unsynced: bool = False  # The stage is not on disk yet. Acting on it now could repeat the message after a crash.
    from_workflow: bool = False  # At QoS 1 or 2.
    properties: bytes = b""
    identifiers: tuple[int, ...] = ()  # Of the subscriptions that it matched.
    share: str = ""  # The shared subscription that it came by.
    body: int = 0

    @property
    def packet_id(self) -> bytes:
        return (self.number % 65535 + 1).to_bytes(2)


class _Lane:
    """A full lane loses its oldest message, so that the last one on a topic is still the newest.

    A run believes that its publish is on its way, so other traffic must not push that out. Such a message is spared: it
    moves to a second deque of the same size, which leaves first, and only other spared messages can push it out of
    that.
    """

    __slots__ = ("_lose", "_rest", "_spared", "_spared_bytes", "length", "max_bytes", "max_messages", "size")

    def __init__(self, max_messages: int, max_bytes: int, lose: Callable[[Delivery], None]) -> None:
        self.max_messages = max_messages
        self.max_bytes = max_bytes
        self._lose = lose
        self._spared: deque[Delivery] = deque()
        self._spared_bytes = 0
        self._rest: deque[Delivery] = deque()
        self.length = 0
        self.size = 0

    def __iter__(self) -> Iterator[Delivery]:
        return chain(self._spared, self._rest)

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

    def put_back(self, delivery: Delivery) -> None:
        """One that was in flight goes first, and is spared too: the client may be waiting for its PUBREL."""
        self._spared.appendleft(delivery)
        self._spared_bytes += delivery.size
        self.length += 1
        self.size += delivery.size

    def extract(self, wanted: Callable[[Delivery], bool]) -> list[Delivery]:
        found = [each for each in self if wanted(each)]
        if found:
            self._spared = deque(each for each in self._spared if not wanted(each))
            self._rest = deque(each for each in self._rest if not wanted(each))
            self._spared_bytes = sum(each.size for each in self._spared)
            self.length -= len(found)
            self.size -= sum(each.size for each in found)
        return found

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
        return len(line) > self.max_messages or (size > self.max_bytes and len(line) > 1)


class Queue:
    """Messages that are on disk have far more room than those in memory, and are not pushed out by them."""

    __slots__ = ("length", "stored", "unstored")

    def __init__(self, limits: Limits, lose: Callable[[Delivery], None]) -> None:
        messages, size = limits.max_queued_messages, limits.max_queued_bytes
        self.unstored = _Lane(messages or QUEUED_MESSAGES, size or QUEUED_BYTES, lose)
        self.stored = _Lane(messages or STORED_MESSAGES, size or STORED_BYTES, lose)
        self.length = 0

    @property
    def first(self) -> Delivery:
        return self._next_lane().first

    def append(self, delivery: Delivery) -> None:
        (self.stored if delivery.stored else self.unstored).append(delivery)
        self.length = self.stored.length + self.unstored.length

    def put_back(self, deliveries: Reversible[Delivery]) -> None:
        for delivery in reversed(deliveries):
            (self.stored if delivery.stored else self.unstored).put_back(delivery)
            self.length += 1

    def take(self) -> Delivery:
        self.length -= 1
        return self._next_lane().take()

    def extract(self, wanted: Callable[[Delivery], bool]) -> list[Delivery]:
        found = self.unstored.extract(wanted) + self.stored.extract(wanted)
        self.length -= len(found)
        return sorted(found, key=lambda delivery: delivery.number)

    def _next_lane(self) -> _Lane:
        stored, unstored = self.stored, self.unstored
        if stored.length and not (unstored.length and unstored.first.number <= stored.first.number):
            return stored
        return unstored
