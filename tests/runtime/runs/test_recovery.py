import asyncio
import signal
import subprocess
import sys

from mqttflow import Retry, TurnEvent
from mqttflow.runtime.runs import recovery
from mqttflow.testing import TestEngine
from tests.runtime.effects import blocked, broken, do, done, failure, flow, held, release, status
from tests.support.polling import until

from . import deadly


async def test_a_step_that_keeps_killing_the_process_is_blocked_and_its_neighbours_finish(tmp_path):
    exits = []
    while 0 not in exits and len(exits) < 8:
        exits.append(subprocess.run([sys.executable, deadly.__file__, tmp_path], timeout=60).returncode)
    assert exits == [-signal.SIGKILL] * 5 + [0]
    async with TestEngine([deadly.Deadly, deadly.Bystander], tmp_path) as engine:
        error = await blocked(engine, "deadly")
        assert error.type == "CrashLoop" and "'poison'" in error.message
        assert await engine.result("a") == await engine.result("b") == "done"
        engine.replace_step("poison", lambda: None)
        await engine.resume("deadly")
        assert await status(engine, "deadly") == "completed"


async def test_clean_restarts_never_count_as_crashes(play):
    engine = await play(lambda ctx: do(ctx, "long", held))
    for _ in range(6):
        await engine.restart()
    await release(engine, "long")
    assert await engine.result("r") == "long"


async def test_more_runs_than_threads_recover(serve):
    async def run(ctx):
        return await ctx.step("s", held, ctx.id)

    engine = await serve(flow(run), step_threads=2)
    handles = await asyncio.gather(*(engine.start("Flow") for _ in range(300)))
    await engine.settle()
    engine.replace_step("s", lambda id: id)
    await engine.crash()
    assert [await handle.result() for handle in handles[::50]] == [handle.id for handle in handles[::50]]
    assert await engine.runtime.store.counts() == {("Flow", "completed"): 300}


async def test_a_crash_spends_no_retry_and_begins_a_recovery_turn(play):
    broken.add("s")
    engine = await play(lambda ctx: do(ctx, "s", held, retry=Retry(2)))
    await engine.crash()
    await release(engine, "s")
    await failure(engine)
    turns = [event.cause async for event in engine.subscribe("r") if isinstance(event, TurnEvent)]
    assert done == ["s", "s"] and turns == ["start", "recovery", "timer"]


async def crash_once_all_have_begun(engine, begun, count):
    await until(lambda: len(begun) == count)
    begun.clear()
    await engine.crash()


async def start_endless_steps(engine_of, count):
    async def run(ctx):
        await ctx.step("s", held, ctx.id)

    async def endless(id):
        begun.append(id)
        await asyncio.Event().wait()

    begun, engine = [], await engine_of(flow(run))
    engine.replace_step("s", endless)
    await asyncio.gather(*(engine.start("Flow", id=f"r{n}") for n in range(count)))
    return engine, begun


async def test_after_two_crashes_no_step_waits_for_another_to_finish(serve):
    engine, begun = await start_endless_steps(serve, 200)
    for _ in range(2):
        await crash_once_all_have_begun(engine, begun, 200)
    await until(lambda: len(begun) == 200)


async def test_steps_that_were_not_alone_in_their_fifth_crash_get_one_more_try(serve, monkeypatch):
    monkeypatch.setattr(recovery, "TRIAL_SECONDS", 0)
    engine, begun = await start_endless_steps(serve, 2)
    for _ in range(6):
        await crash_once_all_have_begun(engine, begun, 2)
    assert [(await blocked(engine, id)).type for id in ("r0", "r1")] == ["CrashLoop"] * 2


async def test_a_recovery_that_meets_a_stopped_engine_ends_quietly(play):
    engine = await play(lambda ctx: ctx.signal("never"))
    stopped = engine.runtime.core.recovery
    await engine.restart()
    stopped.start(["r"], frozenset())
    [task] = [each for each in asyncio.all_tasks() if each.get_name() == "mqttflow-recovery"]
    assert await task is None
