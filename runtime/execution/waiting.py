"""Durable waits that need no checkpoint, because the journal's order and times decide them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ..durations import Duration, time_left
from ..errors import WaitTimeout
from ..model.records import Wait
from ..sandbox.callbacks import Callback
from ..sandbox.loop import RunLoop
from .conditions import Conditions
from .open_waits import OpenWaits


class TimedOut(NamedTuple):
    """A timeout that has fired. Its times are steady ones."""

    entry: int
    began: int
    ended: int


class RunResumed(Exception):
    """Ends a wait for a reply, which may have come and gone while the run was failed."""


class Waits(OpenWaits):
    loop: RunLoop
    conditions: Conditions | None = None

    async def sleep(self, due: int, *, wall: bool) -> None:
        waiter = Waiter(self, "timer", None)
        with waiter.until(due, wall=wall):
            await waiter.pause()

    async def condition(self, predicate: Callable[[], object], timeout: Duration | None) -> None:
        with Waiter(self, "condition", None).within(timeout) as waiter:
            if predicate():
                return
            conditions = self.conditions = self.conditions or Conditions(self.loop)
            condition, remove = conditions.add(predicate)
            try:
                while True:
                    await waiter.pause(partial(conditions.future_for, condition))
                    if predicate():
                        return
            finally:
                remove()

    def restart(self, wall: int, steady: int) -> None:
        """A run that had ended is resumed at this time, and each open timeout begins anew."""
        if self.loop.timers:
            self.loop.timers.restart_timeouts(wall, steady)
        for waiter in self.shown:
            if isinstance(waiter, Waiter):
                waiter.restart(wall)

    def postpone(self, length: int) -> None:
        """The run was paused for this long, which counts against no timeout that had time left."""
        with_time_left = self.loop.timers.due_after(self.loop.steady) if self.loop.timers else ()
        self._postpone(length, lambda timer: bool(timer.timeout) and timer in with_time_left)

    def postpone_sleeps(self, since: int) -> None:
        """The run has gone back to this steady time, so the time since then counts against no sleep that was open."""
        self._postpone(max(self.loop.steady - since, 0), lambda timer: timer.is_sleeping_since(since))

    def _postpone(self, length: int, applies: Callable[[Callback], bool]) -> None:
        if self.loop.timers:
            self.loop.timers.postpone(length, applies)
        for waiter in self.shown:
            if isinstance(waiter, Waiter):
                waiter.postpone(length, applies)


class Waiter:
    __slots__ = ("_expired", "_for_reply", "_future", "_resumed", "_timeout", "_timer", "_wait", "_waits")

    def __init__(self, waits: Waits, kind: str, name: str | None, for_reply: bool = False) -> None:
        self._waits = waits
        self._for_reply = for_reply
        self._wait = Wait(kind, name)
        self._timeout: Duration | None = None
        self._timer: Callback | None = None
        self._future: asyncio.Future[None] | None = None
        self._expired = self._resumed = False

    def within(self, timeout: Duration | None) -> Waiter:
        self._timeout = timeout
        if timeout is not None:
            self.until(self._waits.loop.steady + (length := time_left(timeout)))
            assert self._timer
            self._timer.timeout = length
        return self

    def restart(self, wall: int) -> None:
        if self._timer and self._timer.timeout:
            self._wait.until = wall + self._timer.timeout
        if self._for_reply:
            self._resumed = True
            self.wake()

    def postpone(self, length: int, applies: Callable[[Callback], bool]) -> None:
        if self._timer and applies(self._timer) and self._wait.until is not None:
            self._wait.until += length

    def until(self, due: int, *, wall: bool = False) -> Waiter:
        loop = self._waits.loop
        self._timer = loop.call_when(due, self._expire, wall=wall)
        if self._wait.kind == "timer" and not wall:
            self._timer.began = loop.steady
        self._wait.until = due if wall else due - loop.steady + loop.wall
        return self

    def __enter__(self) -> Waiter:
        self._waits.add(self, self._wait)
        self._waits.loop.listening += self._wait.kind != "timer"
        return self

    def __exit__(self, *_: object) -> None:
        self._waits.remove(self)
        self._waits.loop.listening -= self._wait.kind != "timer"
        if self._timer:
            self._timer.cancel()

    def pause(self, create_future: Callable[[], asyncio.Future[None]] | None = None) -> asyncio.Future[None]:
        if self._resumed:
            raise RunResumed
        if self._expired:
            what = self._wait.kind if self._wait.name is None else f"{self._wait.kind} {self._wait.name!r}"
            raise WaitTimeout(f"waited {self._timeout} for the {what}")
        self._future = (create_future or self._waits.loop.create_future)()
        return self._future

    def wake(self) -> None:
        if self._future and not self._future.done():
            self._future.set_result(None)

    def _expire(self) -> None:
        self._expired = True
        self.wake()
