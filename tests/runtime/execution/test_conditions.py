import asyncio
import random

import pytest

from mqttflow import WaitTimeout, Workflow, on_signal
from mqttflow.runtime.execution import conditions
from mqttflow.testing import TestEngine
from tests.runtime.effects import blocked, do, done, flow


class Crowd(Workflow):
    """Tasks that wait on every form of predicate, and change what the others wait for."""

    is_over = False

    async def run(self, ctx):
        self.rng, self.trace, self.level, self.busy, self.seen = random.Random(ctx.input), [], 0, False, set()
        self.first = hash(asyncio.get_running_loop().create_future())
        self.tasks = [asyncio.create_task(self.work(n)) for n in range(40)]
        for _ in range(40):
            await ctx.sleep(1)
            self.disturb()
        self.is_over = True
        return self.trace

    def is_free(self):
        return not self.busy

    def disturb(self):
        rng = self.rng
        self.busy, self.level = rng.random() < 0.5, rng.choice([*range(6), *range(6), 2.5, None, True])
        self.seen ^= {rng.randrange(6)}
        if rng.random() < 0.3:
            rng.choice(self.tasks).cancel()

    async def work(self, me):
        for _ in range(6):
            if self.is_over:
                return
            try:
                await self.wait(self.rng.randrange(6))
                outcome = "woken"
            except (WaitTimeout, TypeError, asyncio.CancelledError) as error:
                outcome = type(error).__name__
            self.trace.append([me, outcome, hash(asyncio.get_running_loop().create_future()) - self.first])
            if self.rng.random() < 0.5:
                self.disturb()
            if self.rng.random() < 0.3:
                await asyncio.sleep(0)

    async def wait(self, n):
        moving = n

        def move():
            nonlocal moving
            moving = self.level

        asyncio.get_running_loop().call_later(2, move)
        predicates = [
            *[lambda: not self.busy] * 6,
            self.is_free,
            lambda: self.level == n,
            lambda n=n: n == self.level,
            lambda: self.level > n,
            lambda: self.level >= n,
            lambda: n > self.level,
            lambda: self.level <= n,
            lambda: n in self.seen,
            lambda: n not in self.seen,
            lambda: self.level == moving,
        ]
        await self.ctx.condition(self.rng.choice(predicates), timeout=self.rng.choice([None, None, 3]))


async def test_a_crowd_of_conditions_wakes_exactly_as_if_each_were_asked(monkeypatch):
    async with TestEngine([Crowd]) as engine:

        async def traces(crowd):
            monkeypatch.setattr(conditions, "CROWD", crowd)
            handles = await asyncio.gather(*(engine.start(Crowd, seed) for seed in range(30)))
            return [await handle.result() for handle in handles]

        expected = await traces(1000)
        assert all(len(trace) > 100 for trace in expected)
        assert await traces(1) == expected
        assert await traces(4) == expected


class Counted(Workflow):
    _turn = -1
    is_busy = True

    @property
    def turn(self):
        done.append("asked")
        return self._turn

    @on_signal("equal")
    async def equal(self, n):
        await self.ctx.condition(lambda: self.turn == n)
        self._turn += 1

    @on_signal("reached")
    async def reached(self, n):
        await self.ctx.condition(lambda: n <= self.turn)
        self._turn += 1

    @on_signal("mutex")
    async def mutex(self, n):
        await self.ctx.condition(lambda: self.turn >= 0 and not self.is_busy)
        self.is_busy = True
        await do(self.ctx, "work")
        self._turn, self.is_busy = self._turn + 1, False

    async def run(self, ctx):
        await ctx.signal("go")
        self._turn, self.is_busy = 0, False
        await ctx.condition(lambda: not ctx.handling)
        return self._turn


@pytest.mark.parametrize("signal", ["equal", "reached", "mutex"])
async def test_the_calls_of_predicates_grow_with_the_number_of_handlers(signal, monkeypatch):
    monkeypatch.setattr(conditions, "CROWD", 2)
    async with TestEngine([Counted]) as engine:
        await engine.start(Counted, id="r")
        await asyncio.gather(*(engine.signal("r", signal, n) for n in range(300)))
        await engine.signal("r", "go")
        assert await engine.result("r") == 300
    assert done.count("asked") < 300 * 20


async def test_a_chain_of_conditions_that_would_hold_up_other_runs_is_blocked():
    async def run(ctx):
        finished = []

        async def take_turn(n):
            await ctx.condition(lambda: sum(range(2000)) and len(finished) == n + 1)
            finished.append(n)

        turns = asyncio.gather(*map(take_turn, range(500)))
        await ctx.signal("go")
        finished.append(None)
        await turns

    async with TestEngine([flow(run)]) as engine:
        await engine.start("Flow", id="r")
        await engine.settle()
        engine.runtime.core.runner.watchdog.seconds = 0.2
        await engine.signal("r", "go")
        assert (await blocked(engine)).type == "Stalled"
