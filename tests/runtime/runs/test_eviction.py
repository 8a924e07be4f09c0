"""A run leaves memory when the cache is full and when the server stops. Neither is its end."""

import asyncio
import contextlib
import gc
import weakref

import pytest

from mqttflow import Engine
from mqttflow.runtime.execution.execution import Execution
from mqttflow.runtime.execution.state import RunState
from mqttflow.runtime.sandbox.callbacks import Callback
from mqttflow.runtime.sandbox.loop import RunLoop, RunTask
from mqttflow.runtime.sandbox.watchdog import Watchdog
from mqttflow.runtime.steps.attempt import Attempt
from mqttflow.testing import TestEngine
from tests.runtime.effects import do, done, flow, held, release, state


async def in_finally(ctx):
    try:
        await ctx.signal("go")
    finally:
        ctx.log.warning("leaving")
        await do(ctx, "tidy")


async def in_a_context_manager(ctx):
    @contextlib.asynccontextmanager
    async def tidy():
        try:
            yield
        finally:
            ctx.log.warning("leaving")
            await asyncio.sleep(0)
            await asyncio.gather(do(ctx, "tidy"))

    async with ctx.lock("l"), tidy():
        await ctx.signal("go")


async def in_a_group(ctx):
    async with asyncio.timeout(9000), asyncio.TaskGroup() as group:
        group.create_task(ctx.race(a=in_finally(ctx), b=ctx.sleep("1d")))


async def with_coroutines_for_later(ctx):
    for each in [ctx.signal("go"), do(ctx, "tidy")]:
        await each
    ctx.log.warning("leaving")


async def swallowing_everything(ctx):
    while True:
        try:
            await asyncio.sleep(0)
            return await in_finally(ctx)
        except BaseException:
            pass


@pytest.mark.parametrize(
    "run", [in_finally, in_a_context_manager, in_a_group, with_coroutines_for_later, swallowing_everything]
)
async def test_clean_up_runs_once_at_the_real_end_and_nothing_warns(play, run, caplog, monkeypatch):
    fired, fire = [], Watchdog._fire
    monkeypatch.setattr(Watchdog, "_fire", lambda *args: (fired.append(1), fire(*args)))
    engine = await play(run)
    before = await state(engine), await engine.steps("r")
    await engine.restart()
    gc.collect(1)
    assert (await state(engine), await engine.steps("r")) == before and not done
    await engine.signal("r", "go")
    await engine.result("r")
    assert done == ["tidy"] and caplog.messages == ["run r: leaving"] and not fired


def alive():
    gc.collect()
    kinds = (Execution, RunState, RunLoop, RunTask, Attempt, Callback)
    return sum(type(each) in kinds for each in gc.get_objects())


async def test_runs_with_timeouts_leave_nothing_in_memory_when_they_end(tmp_path, cached_runs):
    async def run(ctx):
        await do(ctx, "s", timeout="1h")
        await asyncio.wait_for(ctx.signal("go", timeout="30d"), 9000)

    async with Engine([flow(run, timeout="60d")], tmp_path, cached_runs=cached_runs) as engine:
        before = alive()
        handles = await asyncio.gather(*(engine.start("Flow") for _ in range(300)))
        await asyncio.gather(*(handle.signal("go") for handle in handles))
        await asyncio.gather(*(handle.result() for handle in handles))
        assert alive() <= before + 10 and await engine.service.runtime.store.timers(wall=False, limit=1) == []


async def test_only_as_many_waiting_runs_stay_in_memory_as_the_cache_holds():
    async with TestEngine([flow(in_finally)], cached_runs=5) as engine:
        before = alive()
        handles = await asyncio.gather(*(engine.start("Flow") for _ in range(200)))
        await engine.settle()
        assert len(engine.runtime.core.runs) == 5 and alive() <= before + 5 * 4
        await handles[0].signal("go")
        await handles[0].result()
        assert done == ["tidy"]


async def test_a_body_keeps_its_variables_when_its_run_leaves_memory(play):
    async def run(ctx):
        session = "open"

        async def report():
            await held("gate")
            return session

        try:
            return await ctx.step("report", report)
        finally:
            session = "closed"

    engine = await play(run)
    await engine.signal("r", "any")
    await release(engine, "gate")
    assert await engine.result("r") == "open"


async def test_an_evicted_run_that_awaits_an_operation_is_freed_without_the_garbage_collector():
    tasks = []

    async def run(ctx):
        tasks.append(weakref.ref(asyncio.current_task()))
        await ctx.child("Idle")

    idle = flow(lambda ctx: ctx.signal("never"), "Idle")
    async with TestEngine([flow(run), idle], cached_runs=0) as engine:
        gc.disable()
        try:
            await engine.start("Flow", id="r")
            await engine.settle()
            assert tasks and not any(task() for task in tasks)
        finally:
            gc.enable()
