"""The engine's two clocks, in microseconds.

The steady clock measures durations: setting the system's time does not move it, and across a restart it
gains the time that the server was down. The wall clock tells the date, and never runs backwards.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from functools import partial

from .store.records import ClockMark

# A board without a battery boots in 1970. An earlier date than this (2025) means "not set yet".
PLAUSIBLE_FROM = 1_735_689_600 * 10**6

# Unlike the monotonic clock, Linux's boot clock counts while the machine is suspended.
machine_ns: Callable[[], int] = (
    partial(time.clock_gettime_ns, time.CLOCK_BOOTTIME) if hasattr(time, "CLOCK_BOOTTIME") else time.monotonic_ns
)


class Clock:
    def __init__(self, system_ns: Callable[[], int] = time.time_ns, elapsed_ns: Callable[[], int] = machine_ns) -> None:
        self._system_ns = system_ns
        self._elapsed_ns = elapsed_ns
        self._read_at = elapsed_ns() // 1000
        self._wall = self._steady = system_ns() // 1000

    def restore(self, mark: ClockMark) -> None:
        self._read_at = self._elapsed_ns() // 1000
        self._wall = max(self._system_ns() // 1000, mark.at)
        self._steady = mark.steady + (self._wall - mark.at if mark.at >= PLAUSIBLE_FROM else 0)

    def read(self) -> tuple[int, int]:
        """The wall time and the steady time."""
        read_at, system = self._elapsed_ns() // 1000, self._system_ns() // 1000
        passed, self._read_at = read_at - self._read_at, read_at
        self._steady += passed
        # When the system's time is set back, ours runs at half speed until they meet.
        self._wall = max(system, self._wall + (passed if system < PLAUSIBLE_FROM else passed // 2))
        return self._wall, self._steady

    def wall(self) -> int:
        return self.read()[0]

    def steady(self) -> int:
        return self.read()[1]


class SharedClock(Clock):
    """The database's time, which all nodes of a cluster follow. Both clocks tell it, a fixed distance apart."""

    SAMPLES = 16

    def __init__(self) -> None:
        self._leads: deque[int] = deque(maxlen=self.SAMPLES)
        self._lead_ns = time.time_ns() - machine_ns()
        self._steady_offset = 0
        super().__init__(lambda: machine_ns() + self._lead_ns)

    def follow(self, now: int, steady_offset: int) -> None:
        """A reading is late by the time that it took to arrive, so the one that is furthest ahead is the best."""
        self._leads.append(now * 1000 - machine_ns())
        self._lead_ns, self._steady_offset = max(self._leads), steady_offset
        if len(self._leads) == 1:
            self._wall = now

    def read(self) -> tuple[int, int]:
        wall, _ = super().read()
        return wall, wall + self._steady_offset
