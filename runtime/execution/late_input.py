"""Holds back a signal or message that came after a deadline, until that deadline's timer has fired or been cancelled.

The timer cannot simply fire first: another client's message may have come in time, and still be waiting to be read.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from ..model.entries import Delivered, Signalled
from ..sandbox.loop import RunLoop

SAME_TIME = 1000  # Microseconds. Arrival times are estimates, and one client's messages must keep their order.


class Late(NamedTuple):
    arrived: int
    queue: int | str  # An inbox's invocation, or a signal's name.
    deliver: Callable[[], None]


def _sender_of(entry: Signalled | Delivered) -> object:
    """All input over the bridge has one sender, and comes in the order in which the broker took it."""
    sender = entry.sender if isinstance(entry, Delivered) else entry.caller
    return sender and (sender.client_id, sender.user, sender.via)


class LateInput:
    __slots__ = ("_latest", "_loop", "waiting")

    def __init__(self, loop: RunLoop) -> None:
        self._loop = loop
        self.waiting: list[Late] = []  # In the order of arrival.
        self._latest: dict[object, int] = {}  # The arrival of each sender's newest held input.

    def arrival_of(self, entry: Signalled | Delivered) -> int | None:
        """Input whose own time is unknown, as after a restart, has still come after its sender's earlier input."""
        return entry.arrived or self._latest.get(_sender_of(entry))

    def hold(self, entry: Signalled | Delivered, late: Late) -> None:
        self._latest[_sender_of(entry)] = late.arrived
        self.waiting.insert(bisect_right(self.waiting, late.arrived + SAME_TIME, key=attrgetter("arrived")), late)
        self._loop.late_arrival = self.waiting[0].arrived

    def release_first(self, *, at_once: bool) -> bool:
        """Release the oldest held input. False if there is none, or a timer is still ahead of it."""
        if not self.waiting or (not at_once and self._loop.was_due_by(self.waiting[0].arrived)):
            return False
        self._deliver([self.waiting.pop(0)])
        return True

    def release(self, queue: int | str) -> None:
        released = [each for each in self.waiting if each.queue == queue]
        self.waiting = [each for each in self.waiting if each.queue != queue]
        self._deliver(released)

    def _deliver(self, released: list[Late]) -> None:
        self._loop.late_arrival = self.waiting[0].arrived if self.waiting else None
        if not self.waiting:
            self._latest.clear()
        for each in released:
            each.deliver()
