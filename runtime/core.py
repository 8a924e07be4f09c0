"""Puts the engine's parts together."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Sequence

from .alarms import Alarms
from .atomics import Atomics
from .bodies import Bodies
from .clock import Clock
from .commands import Commands
from .definition import Definitions
from .devices.deliveries import Deliveries
from .devices.predicates import Predicates
from .devices.router import Devices
from .driver import Driver
from .locks import Locks
from .messages import Job
from .outcomes import Outcomes
from .pump import Pump
from .recovery import Recovery
from .rejections import Rejections
from .resuming import Resumer
from .retention import Retention
from .run.stage import Stage
from .runs import Runs
from .schedules import Schedules
from .settings import Settings
from .store.base import Store
from .store.records import Note
from .timekeeping import Timekeeper
from .timers import Timers
from .workflow import Workflow

GRACE_SECONDS = 3.0


class Runtime:
    """Send it messages through `pump`, and read from `store`. `clock` and `chance` are for tests."""

    def __init__(
        self,
        workflows: Iterable[type[Workflow]],
        store: Store,
        settings: Settings,
        *,
        clock: Clock | None = None,
        chance: random.Random | None = None,
    ) -> None:
        self.definitions = Definitions(workflows)
        self.store = store
        self.settings = settings
        self.clock = clock or Clock()
        self._chance = chance = chance or random.SystemRandom()
        self._last_id = 0

        self.pump = pump = Pump(store, self.clock)
        self.stage = stage = Stage(self.definitions, settings)
        self.alarms = alarms = Alarms(pump)
        self.runs = runs = Runs(pump, stage)
        self.bodies = bodies = Bodies(pump, settings, chance)
        self.rejections = Rejections(pump)
        driver = Driver(pump, runs, stage, bodies)
        resumer = Resumer(pump, runs, driver)
        outcomes = Outcomes(pump, runs, driver, bodies, resumer)
        predicates = Predicates(stage.watchdog)
        Commands(pump, runs, driver, stage, resumer, self.rejections, chance)
        Deliveries(pump, runs, driver, predicates, self.rejections)
        Locks(pump)
        self.atomics = Atomics(pump, runs, driver, bodies, outcomes, stage.watchdog, self.new_id)
        self.devices = Devices(pump, stage, predicates, self.new_id)
        self.recovery = Recovery(pump, runs, driver, bodies)
        self._timers = Timers(pump, runs, driver, alarms)
        self._schedules = Schedules(pump, stage, alarms)
        self._retention = Retention(pump, runs, stage, alarms)
        self._timekeeper = Timekeeper(pump)

    async def open(self) -> None:
        crashed = await self._timekeeper.open()
        await self.rejections.open()
        await self.devices.open()
        await self.recovery.open(crashed=crashed)
        await self.pump.start()
        self.pump.submit(Job(self._schedules.open))
        self._timers.open()
        self._retention.open()

    async def close(self, grace_seconds: float = GRACE_SECONDS) -> None:
        """Give the steps that are under way a moment to return, commit, and close the store."""
        self.alarms.close()
        self.recovery.close()
        await self.bodies.close(grace_seconds)
        self._timekeeper.close()
        await self.pump.stop()
        self.runs.close()
        self.stage.close()
        await self.store.close()

    def new_id(self) -> str:
        """Ids sort by age, so that new ones share index pages."""
        self._last_id = max(self._last_id + 1, self.clock.wall())
        return f"{self._last_id:013x}{self._chance.randbytes(8).hex()}"

    def write(self, notes: Sequence[Note], done: Callable[[], object] | None = None) -> None:
        """Commit a transport's notes, in order with commands."""
        self.pump.submit(Job(_nothing), done and (lambda _: done()), notes)


async def _nothing() -> None:
    pass
