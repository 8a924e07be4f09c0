"""Holds back a signal or message that came after a deadline, until that deadline's timer has fired or been cancelled.

The timer cannot simply fire first: another client's message may have come in time, and still be waiting to be read.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from ..model.backlog import InputEntry
from ..model.entries import Delivered, Signalled
from ..sandbox.loop import RunLoop

InputQueue = int | str  # An inbox's invocation, or a signal's name.


class Late(NamedTuple):
    arrived: int
    queue: InputQueue
    entry: InputEntry
    deliver: Callable[[], None]


def _sender_of(entry: InputEntry) -> object:
    """All input over the bridge has one sender, and comes in the order in which the broker took it."""
    sender = entry.sender if isinstance(entry, Delivered) else entry.caller
    return sender and (sender.client_id, sender.user, sender.via)


def _may_overtake(entry: InputEntry, held: list[Late]) -> bool:
    """A trigger's signals keep the journal's order, since its last stretch of them goes to the next run."""
    entries = [entry, *(each.entry for each in held)]
    return not any(isinstance(each, Signalled) and each.hops is not None for each in entries)


class LateInput:
    __slots__ = ("_latest", "_loop", "_waiting")

    def __init__(self, loop: RunLoop) -> None:
        self._loop = loop
        self._waiting: list[Late] = []  # In the order of arrival.
        self._latest: dict[object, int] = {}  # The arrival of each sender's newest held input.

    def arrival_of(self, entry: InputEntry) -> int:
        """Its own time is only a lower bound, if it has one. It has also come after its sender's earlier input."""
        return max(entry.arrived or 0, self._latest.get(_sender_of(entry), 0))

    def hold(self, late: Late) -> None:
        place = bisect_right(self._waiting, late.arrived, key=attrgetter("arrived"))
        newer = self._waiting[place:]
        same_queue = [each for each in newer if each.queue == late.queue]
        if _may_overtake(late.entry, same_queue):
            late.entry.overtakes = len(same_queue)
            self._waiting.insert(place, late)
        else:  # They count as having come with it, so that it is not kept behind a later timer.
            ahead = [each._replace(arrived=late.arrived) for each in same_queue]
            self._waiting[place:] = [*ahead, late, *(each for each in newer if each.queue != late.queue)]
        self._latest[_sender_of(late.entry)] = late.arrived
        self._loop.late_arrival = self._waiting[0].arrived

    def let_pass(self, entry: InputEntry, queue: InputQueue) -> None:
        """Call before delivering input that is not late."""
        same_queue = [each for each in self._waiting if each.queue == queue]
        if _may_overtake(entry, same_queue):
            entry.overtakes = len(same_queue)
        else:
            self.release(queue)

    def release_first(self, *, at_once: bool) -> bool:
        """Release the oldest held input. False if there is none, or a timer is still ahead of it."""
        if not self._waiting or (not at_once and self._loop.was_due_by(self._waiting[0].arrived)):
            return False
        self._deliver([self._waiting.pop(0)])
        return True

    def release(self, queue: InputQueue) -> None:
        released = [each for each in self._waiting if each.queue == queue]
        self._waiting = [each for each in self._waiting if each.queue != queue]
        self._deliver(released)

    def _deliver(self, released: list[Late]) -> None:
        self._loop.late_arrival = self._waiting[0].arrived if self._waiting else None
        if not self._waiting:
            self._latest.clear()
        for each in released:
            each.deliver()
