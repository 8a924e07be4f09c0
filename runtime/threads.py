"""The threads in which plain step functions run.

The interpreter waits for a `ThreadPoolExecutor` at exit, so one hung step would keep the process from stopping.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")


class Threads:
    """Starts a thread whenever none is idle, so the caller must bound the calls that are under way."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] = SimpleQueue()
        self._started = 0
        self._busy = 0

    def run(self, function: Callable[[], T]) -> asyncio.Future[T]:
        """`function` must not raise."""
        if self._busy == self._started:
            Thread(target=self._work, name=f"mqttflow-step-{self._started}", daemon=True).start()
            self._started += 1
        self._busy += 1
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put((function, future))
        return future

    def close(self) -> None:
        for _ in range(self._started):
            self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            function, future = job
            result = function()
            with suppress(RuntimeError):  # The loop has closed, and the step will run again after the restart.
                future.get_loop().call_soon_threadsafe(self._land, future, result)
            del job, function, future, result  # An idle thread must not keep a run's values alive.

    def _land(self, future: asyncio.Future[T], result: T) -> None:
        self._busy -= 1
        if not future.done():
            future.set_result(result)
