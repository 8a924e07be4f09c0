"""The callbacks of a run's loop, and those among them that wait for their time."""

import heapq
from collections.abc import Callable
from contextvars import Context
from enum import Enum, auto
from typing import Any

import msgspec


class Callback(msgspec.Struct, eq=False):
    """Serves as asyncio's `Handle` and `TimerHandle`."""

    function: Callable[..., object] | None
    args: tuple[Any, ...]
    context: Context
    timeout: int = 0  # The length of the timeout that it ends, if it is one.
    until: int = 0  # When it is due on the wall clock, if it has a label.
    began: int | None = None  # The steady time at which it was set, if it ends a sleep.

    def cancel(self) -> None:
        self.function, self.args = None, ()

    def is_sleeping_since(self, steady: int) -> bool:
        return self.began is not None and self.began <= steady

    def cancelled(self) -> bool:
        return self.function is None


class TimerLabel(Enum):
    """The timers that a run's state shows, although no wait of `ctx` stands for them."""

    RUN_TIMEOUT = auto()
    TIMEOUT = auto()
    SLEEP = auto()

    __hash__ = object.__hash__  # Enum's own is slow.


class TimerHeap:
    __slots__ = ("_added", "_heap", "_tidy_at", "labelled")

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Callback]] = []
        self._added = 0
        self._tidy_at = 64
        self.labelled: dict[TimerLabel, TimerHeap] = {}  # These hold some of the same timers again.

    def add_label(self, label: TimerLabel, due: int, callback: Callback) -> None:
        if label not in self.labelled:
            self.labelled[label] = TimerHeap()
        self.labelled[label].add(due, callback)

    def first_until(self, label: TimerLabel) -> int | None:
        timers = self.labelled.get(label)
        return timers._heap[0][2].until if timers and timers.earliest() is not None else None

    def add(self, due: int, callback: Callback) -> None:
        if len(self._heap) >= self._tidy_at:
            self._heap = sorted(timer for timer in self._heap if timer[2].function)
            self._tidy_at = 2 * len(self._heap) + 64
        self._added += 1
        heapq.heappush(self._heap, (due, self._added, callback))

    def earliest(self) -> int | None:
        heap = self._heap
        while heap and heap[0][2].function is None:
            heapq.heappop(heap)
        return heap[0][0] if heap else None

    def has_between(self, after: int, until: int) -> bool:
        heap, places = self._heap, [0]
        while places:
            place = places.pop()
            if place < len(heap) and heap[place][0] <= until:
                if heap[place][0] > after and heap[place][2].function:
                    return True
                places += (2 * place + 1, 2 * place + 2)
        return False

    def due_after(self, now: int) -> set[Callback]:
        return {each for due, _, each in self._heap if due > now}

    def restart_timeouts(self, wall: int, now: int) -> None:
        for timers in self.labelled.values():
            timers.restart_timeouts(wall, now)
        for _, _, each in self._heap:
            each.until = wall + each.timeout if each.timeout else each.until
        self._heap = sorted((now + each.timeout if each.timeout else due, n, each) for due, n, each in self._heap)

    def postpone(self, length: int, applies: Callable[[Callback], bool]) -> None:
        for timers in (self, *self.labelled.values()):
            timers._heap = sorted((due + length * applies(each), n, each) for due, n, each in timers._heap)
        for _, _, each in self._heap:
            each.until += length * applies(each)

    def pop(self) -> Callback:
        callback = heapq.heappop(self._heap)[2]
        for timers in self.labelled.values():
            if timers.earliest() is not None and timers._heap[0][2] is callback:
                timers.pop()
        return callback
