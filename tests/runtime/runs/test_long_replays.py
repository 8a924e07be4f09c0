"""A long replay holds up no other run, and loses nothing that comes for its own in the meantime."""

import asyncio

import pytest

from mqttflow.runtime.commit import deadlines
from mqttflow.runtime.execution import runner
from mqttflow.runtime.model.messages import Job
from mqttflow.runtime.model.rows import Held
from mqttflow.runtime.runs import replays
from mqttflow.testing import TestEngine
from tests.runtime.commit.behind_a_broker import BehindABroker
from tests.runtime.effects import blocked, do, done, flow, held, release, status
from tests.support.polling import until

TURNS = 60


async def chat(ctx):
    for n in range(2 * TURNS):
        await ctx.step("turn", abs, n)
    async with ctx.subscribe("news", where=lambda message: message.text != "spam") as inbox:
        waits = [ctx.signal("say"), inbox.next(), ctx.sleep("1h"), do(ctx, "slow", held)]
        said, news, *_ = await asyncio.gather(*waits)
    return said, news.text


@pytest.fixture
async def engine(monkeypatch):
    async with TestEngine([flow(chat), flow(lambda ctx: do(ctx, "other"), "Other")], patience=0.2) as engine:
        await engine.start("Flow", id="r")
        await engine.settle()
        monkeypatch.setattr(replays, "AT_ONCE_SECONDS", -1)
        monkeypatch.setattr(runner, "REPLAY_SLICE_SECONDS", -1)
        yield engine


async def restart_without_settling(engine):
    settle, engine.settle = engine.settle, lambda: asyncio.sleep(0)
    await engine.crash()
    engine.settle = settle


@pytest.mark.parametrize("in_a_step", [False, True])
async def test_other_runs_complete_and_input_is_kept_while_it_goes_on(engine, in_a_step):
    if not in_a_step:
        await release(engine, "slow")
    await restart_without_settling(engine)
    await engine.signal("r", "say", "hello")
    for payload in ("spam", "weather"):
        engine.broker.publish("news", payload)
    await engine.service.followers.until_ended((await engine.start("Other")).id)
    run = await engine.runtime.store.find_run("r")
    assert (done[-1], run.entries - run.activated) == ("other", 3)
    await release(engine, "slow")
    assert await engine.result("r") == ("hello", "weather")
    assert await engine.runtime.store.rows(Held) == []


async def test_a_crash_in_the_middle_leaves_no_input_unread(engine):
    await release(engine, "slow")
    await engine.publish("news", "weather")
    await engine.skip("1h")
    await restart_without_settling(engine)
    await engine.signal("r", "say", "hello")
    assert await engine.runtime.store.rows(Held) == [Held("r")]
    await engine.crash()
    assert await status(engine) == "completed"


async def test_a_forced_cancel_ends_it(engine):
    await restart_without_settling(engine)
    await engine.signal("r", "say")
    await engine.cancel("r", force=True)
    assert await status(engine) == "cancelled"
    assert await engine.runtime.store.rows(Held) == []


async def test_a_mismatch_late_in_the_history_blocks_the_run(engine):
    async def changed(ctx):
        for n in range(TURNS):
            await ctx.step("turn", abs, n)
        await ctx.step("new", abs, 0)

    await engine.crash([flow(changed)])
    assert (await blocked(engine)).type == "ReplayMismatch"


async def nap(ctx):
    for n in range(2 * TURNS):
        await ctx.step("turn", abs, n)
    await ctx.sleep("1m")
    await do(ctx, "slept")


async def test_a_timer_fires_although_the_run_leaves_memory_after_each_replay(monkeypatch):
    async with TestEngine([flow(nap)], cached_runs=0) as engine:
        await engine.start("Flow", id="r")
        await engine.settle()
        monkeypatch.setattr(replays, "AT_ONCE_SECONDS", -1)
        monkeypatch.setattr(runner, "REPLAY_SLICE_SECONDS", -1)
        async with asyncio.timeout(10):
            await engine.skip("1m")
        assert done == ["slept"]


async def test_a_sleep_whose_replay_a_crash_cut_short_ends_while_the_broker_is_away(monkeypatch):
    monkeypatch.setattr(deadlines, "PATIENCE_SECONDS", 0.05)
    async with BehindABroker([flow(nap)]) as engine:
        await engine.start("Flow", id="r")
        await engine.settle()
        engine.backlog.is_open = False
        with monkeypatch.context() as slow:
            slow.setattr(replays, "AT_ONCE_SECONDS", -1)
            slow.setattr(runner, "REPLAY_SLICE_SECONDS", -1)
            await engine.crash()
            slow.setattr(replays.Replays, "_schedule", lambda self: None)
            await engine.signal("r", "wake up")
        await engine.restart(down="2m")
        await until(lambda: done == ["slept"])


async def test_what_waits_for_a_replay_is_called_although_that_ends_in_the_same_batch(engine, monkeypatch):
    await release(engine, "slow")
    await engine.crash()
    runtime, called = engine.runtime, []
    background = runtime.core.replays
    monkeypatch.setattr(background, "_schedule", lambda: None)

    async def note(loaded):
        called.append(loaded.execution is not None)

    async def wake_and_finish():
        loaded = await runtime.core.runs.find("r")
        runtime.core.runs.unload(loaded)
        assert await background.wake(loaded, note) is None
        while background._waiting:
            await background._next_slice()

    await runtime.core.commits.ask(Job(wake_and_finish))
    assert called == [True]
