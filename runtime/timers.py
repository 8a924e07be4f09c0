"""Wakes runs whose earliest timer is due. The store lists them in order, so waiting costs no memory."""

from __future__ import annotations

from functools import partial

from .alarms import Alarms
from .driver import Driver
from .messages import Wake
from .pump import Pump
from .runs import Runs
from .store.batch import Batch

WOKEN_AT_ONCE = 256


class Timers:
    def __init__(self, pump: Pump, runs: Runs, driver: Driver, alarms: Alarms) -> None:
        self._pump = pump
        self._runs = runs
        self._driver = driver
        self._alarms = alarms
        pump.handle(Wake, self._wake)
        pump.on_commit.append(self._notice)

    def open(self) -> None:
        self._arm(0, wall=False)
        self._arm(0, wall=True)

    def _arm(self, due: int, *, wall: bool) -> None:
        self._alarms.set("wall timers" if wall else "timers", due, partial(self._fire, wall), wall=wall)

    def _notice(self, batch: Batch) -> None:
        for change in batch.changes:
            if change.run.due is not None:
                self._arm(change.run.due, wall=False)
            if change.run.due_at is not None:
                self._arm(change.run.due_at, wall=True)

    async def _fire(self, wall: bool) -> None:
        pump = self._pump
        timers = await pump.store.timers(wall=wall, limit=WOKEN_AT_ONCE + 1)
        due = [id for at, id in timers[:WOKEN_AT_ONCE] if at <= (pump.wall if wall else pump.steady)]
        await self._runs.fetch(due)
        for id in due:
            await self._wake(Wake(id))
        if len(timers) > len(due):
            pump.after_commit.append(partial(self._arm, timers[len(due)][0], wall=wall))

    async def _wake(self, wake: Wake) -> None:
        live = await self._runs.find(wake.id)
        if live and (execution := await self._driver.wake(live)):
            self._runs.change(live)  # Changed code may have moved the timer, and the index must follow.
            self._driver.tick(live, execution)
