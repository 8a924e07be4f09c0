"""What a rerun, and the time for which it waits, do to timeouts, sleeps and `ctx.now()`."""

import asyncio

import pytest

from mqttflow import Limit, RunCancelled
from tests.runtime.effects import do, done, flow, rerun, status, work


@pytest.mark.parametrize("step", [None, "b"])
async def test_the_wait_for_a_limit_counts_against_no_timeout_and_no_sleep(play, step):
    async def run(ctx):
        if ctx.id == "holder":
            while not await ctx.signal("go"):
                ctx.continue_as_new()
            return None
        async with asyncio.timeout(60):
            await do(ctx, "a")
            await do(ctx, "b")
            return await ctx.race(go=ctx.signal("go", timeout=50), silence=ctx.sleep(50))

    engine = await play(flow(run, timeout=70, limit=Limit(concurrency=1)))
    await engine.cancel("r")
    await engine.start("Flow", id="holder")
    await engine.settle()
    await rerun(engine, step)
    for _ in range(2):
        await engine.skip(60)
        await engine.signal("holder", "go", False)
        await engine.signal("r", "other")
    await engine.signal("holder", "go", True)
    await engine.skip(49)
    await engine.signal("r", "go", 1)
    assert await engine.result("r") == ("go", 1)


async def test_a_rerun_that_waits_keeps_the_time_of_an_earlier_rerun_that_led_to_its_step(play):
    async def run(ctx):
        if ctx.id == "holder":
            return await ctx.signal("go")
        if ctx.input is None:
            ctx.continue_as_new("again")
        return await asyncio.gather(ctx.step("a", work, ctx.now().isoformat()), do(ctx, "b"))

    engine = await play(flow(run, limit=Limit(concurrency=1)))
    await rerun(engine, None)
    first = await engine.result("r")
    await engine.start("Flow", id="holder")
    await engine.settle()
    await rerun(engine, "b")
    await engine.skip(60)
    await engine.signal("holder", "go")
    assert await status(engine) == "completed" and await engine.result("r") == first


@pytest.mark.parametrize("by_asyncio", [False, True])
@pytest.mark.one_node
async def test_a_sleep_that_races_with_the_step_has_what_was_left_of_it(play, by_asyncio):
    async def run(ctx):
        async def job():
            await ctx.sleep(20)
            await do(ctx, "ask")
            await ctx.signal("never")

        return (await ctx.race(job=job(), late=(asyncio.sleep if by_asyncio else ctx.sleep)(60)))[0]

    engine = await play(run)
    await engine.skip("1h")
    await rerun(engine, "ask")
    await engine.skip(39)
    assert await status(engine) == "waiting" and done == ["ask"] * 2
    await engine.skip(2)
    assert await status(engine) == "completed"


@pytest.mark.one_node
async def test_timeouts_begin_anew_and_a_cancel_or_a_pause_is_over(play):
    async def run(ctx):
        async with asyncio.timeout(60):
            await do(ctx, "a")
            await do(ctx, "b")
            return await ctx.signal("go", timeout=50)

    engine = await play(flow(run, timeout=70))
    await engine.cancel("r")
    with pytest.raises(RunCancelled):
        await engine.result("r")
    await engine.skip("1h")
    await rerun(engine, "b")
    await engine.pause("r")
    await engine.skip("1h")
    await rerun(engine, "a")
    await engine.skip(49)
    await engine.signal("r", "go", 1)
    assert await engine.result("r") == 1
