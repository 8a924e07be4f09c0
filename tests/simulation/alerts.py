"""Runs that block on a bug or restart on a mismatch lose no signal, and each stop sets off exactly one alert."""

import asyncio
from collections import Counter
from functools import partial

from mqttflow import RunTrigger
from mqttflow.runtime.model.records import Status
from mqttflow.runtime.model.status import ENDED
from mqttflow.runtime.values.cbor import decode

from .scenario import PAUSES, Observed, Scenario, work

REPORTED = (Status.BLOCKED, Status.COMPLETED, Status.CANCELLED)


class Counting(Observed):
    """Reads numbers up to its input."""

    async def run(self, ctx):
        await self.follow_deployment()
        scenario, n = self.world.scenarios[Alerts], -1
        while n < ctx.input:
            n = await ctx.signal("n")
            if not ctx._state.replaying:  # Not `report`: a resume tries the mended code in a replay of its own.
                scenario.oracle.on_commit(partial(scenario.read[ctx.id].append, n))
            await ctx.step("count", work, scenario.pauses[min(n, ctx.input)])
            if (ctx.id, n) in scenario.bugs:
                raise ValueError(n)


class Gauge(Counting):
    on_error = "block"


class Light(Counting):
    on_mismatch = "restart"


class Alert(Observed):
    triggers = (RunTrigger(REPORTED, workflow=[Gauge, Light]),)

    async def run(self, ctx):
        return ctx.input["id"], ctx.input["status"]


class Alerts(Scenario):
    workflows = (Gauge, Light, Alert)

    def __init__(self, world):
        super().__init__(world)
        self.pauses = [self.rng.choice(PAUSES) for _ in range(self.rng.randint(2, 6))]
        self.bugs = {("gauge", n) for n in range(len(self.pauses)) if self.rng.random() < 0.3}
        self.read = {"gauge": [], "light": []}
        self._status, self._stops = {}, Counter()
        self.oracle.commit_readers.append(self._count_stops)

    async def play(self):
        await asyncio.gather(self._feed("gauge"), self._feed("light"), self._mend())

    async def _feed(self, id):
        await self.world.command(f"{id.title()}/start/{id}", len(self.pauses) - 1)
        accepted = set()
        while not self._has_ended(id):  # A run that restarts after its last number needs one more.
            await asyncio.sleep(self.rng.choice(PAUSES) + (len(accepted) >= len(self.pauses)) * 5)
            if len(accepted) > 2 * len(self.pauses):  # It may have been blocked just as a bad deployment ended.
                await self.world.unblock()
            n = len(accepted)  # It is sent again if too many are unread.
            await self.world.command(f"{id}/signal/n/{n}", n, partial(accepted.add, n))
            await asyncio.sleep(0 if n in accepted else 1)

    def _has_ended(self, id):
        return self._status.get(id) in ENDED

    async def _mend(self):
        while not self._has_ended("gauge"):
            await asyncio.sleep(self.rng.choice(PAUSES) + 0.1)
            await self.world.online()
            run = self.oracle.run("gauge")
            if run and run.status is Status.BLOCKED and run.error.type == "ValueError":
                self.bugs.discard(("gauge", int(run.error.message)))
                await self.world.command("gauge/resume")

    def _count_stops(self, batch):
        runs = {change.run.id: change.run for change in batch.changes if not change.removed}
        for id in self.read.keys() & runs.keys():
            if (status := runs[id].status) in REPORTED and status is not self._status.get(id):
                self._stops[id, status] += 1
            self._status[id] = status

    def audit(self):
        oracle = self.oracle
        alerts = Counter(tuple(decode(run.result)) for run in oracle.runs() if run.workflow == "Alert")
        oracle.check(alerts == self._stops, f"wrong alerts: {alerts} for {self._stops}")
        for id, numbers in self.read.items():
            run = oracle.run(id)
            count = max(len(numbers), 0 if run.status is Status.CANCELLED else len(self.pauses))
            oracle.check(numbers == list(range(count)), f"lost silently: {id} is {run.status} and read {numbers}")
