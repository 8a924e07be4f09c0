"""Carries what an attempt reports, such as its cost, to the commit loop, without waiting for the attempt to end."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import Generic, TypeVar

from ..model.records import Cost, add_cost

T = TypeVar("T")

INTERVAL_SECONDS = 0.25  # Between the commits for a body that reports all the time.


class Reporter(Generic[T]):
    """What it is given is passed on once: by `take`, or soon after `add` to `report`."""

    first_delay_seconds = 0.0

    def __init__(self, report: Callable[[T], object] | None = None) -> None:
        self._report = report
        self._loop = asyncio.get_running_loop() if report else None
        self._lock = Lock()
        self._next_at = 0.0
        self.unreported: T | None = None

    @staticmethod
    def merge(unreported: T | None, new: T, /) -> T:
        """By default, the newest replaces what has not been passed on yet."""
        return new

    def add(self, new: T) -> None:
        """From any thread."""
        with self._lock:
            first, self.unreported = self.unreported is None, self.merge(self.unreported, new)
        if first and self._loop:
            with suppress(RuntimeError):  # The loop has closed under a thread that outlives the engine.
                self._loop.call_soon_threadsafe(self._schedule, self._loop)

    def take(self) -> T | None:
        if self.unreported is None:
            return None
        with self._lock:
            taken, self.unreported = self.unreported, None
        return taken

    def flush(self) -> None:
        if self._report and self._loop and (taken := self.take()):
            self._next_at = self._loop.time() + INTERVAL_SECONDS
            self._report(taken)

    def _schedule(self, loop: asyncio.AbstractEventLoop) -> None:
        if self.unreported is not None:
            loop.call_later(max(self._next_at - loop.time(), self.first_delay_seconds), self.flush)


class Meter(Reporter[Cost]):
    """Adds up an attempt's costs."""

    first_delay_seconds = 0.002  # A body that returns within this time needs no commit for its cost.
    merge = staticmethod(add_cost)
