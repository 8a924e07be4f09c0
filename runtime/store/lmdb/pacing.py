"""Where a write to the disk runs, and how the event loop waits for it.

A hop to a thread costs about as much as a sync on an SSD, but a sync on an SD card would stall every client. So a write
runs on the event loop while its kind has been quick, and on a thread otherwise.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")

SLOW_SYNC_SECONDS = 0.01
QUICK_SYNCS_TO_TRUST = 20
# An append may have to wait for the whole sync of a background flush. Those are large, and far fewer than appends.
SLOW_BACKGROUND_SYNC_SECONDS = 0.025
QUICK_BACKGROUND_SYNCS_TO_TRUST = 2
HOLD_SECONDS = 0.005  # The longest that the event loop stands still at a time, so that a thread can stage a flush.


class Pace:
    """Times one kind of write."""

    def __init__(self, slow_seconds: float = SLOW_SYNC_SECONDS, quick_to_trust: int = QUICK_SYNCS_TO_TRUST) -> None:
        self._slow_seconds, self._quick_to_trust = slow_seconds, quick_to_trust
        self._streak = 0

    @property
    def is_quick(self) -> bool:
        return self._streak >= self._quick_to_trust

    def time(self, write: Callable[..., object], *arguments: object) -> None:
        began = perf_counter()
        try:
            write(*arguments)
        except BaseException:
            self._streak = 0  # A failing disk can take very long to say so.
            raise
        self.record(perf_counter() - began)

    def record(self, seconds: float) -> None:
        self._streak = self._streak + 1 if seconds < self._slow_seconds else 0


async def wait_for(work: Future[T], staged: threading.Event | None) -> T:
    """Hold the loop until a flush is `staged`. py-lmdb gives up the GIL at every put, and a busy loop would keep it."""
    while staged and not staged.wait(HOLD_SECONDS):
        await asyncio.sleep(0)
    return await asyncio.wrap_future(work)
