import asyncio
import contextlib
import random
import time
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from tests.runtime.effects import blocked, do, done, failure, flow


async def test_clocks_and_randomness_replay_and_steps_see_the_real_ones(play):
    seen = []

    async def run(ctx):
        await ctx.sleep("1h")
        assert datetime.now(UTC) == ctx.now() == ctx.started_at + timedelta(hours=1)
        seen.append((time.time(), time.monotonic(), random.random(), ctx.random.random(), uuid.uuid4(), ctx.uuid()))
        real = await ctx.step("real", lambda: datetime.now(UTC).year)
        await ctx.signal("go")
        return real

    engine = await play(run, start=datetime(2090, 1, 1, tzinfo=UTC))
    await engine.skip("2h")
    await engine.crash(down="1d")
    await engine.signal("r", "go")
    assert await engine.result("r") == datetime.now(UTC).year
    assert len(seen) > 1 and len(set(seen)) == 1
    await engine.start("Flow")
    await engine.skip("1h")
    assert set(seen[0]).isdisjoint(seen[-1])


async def test_the_log_says_each_line_once(play, caplog):
    async def run(ctx):
        ctx.log.warning("got %s", await ctx.signal("n"))
        await ctx.signal("go")

    engine = await play(run)
    await engine.signal("r", "n", "a\nb")
    await engine.restart()
    await engine.signal("r", "go")
    assert caplog.messages == ["run r: got a\\nb"]


async def sleeps(ctx):
    time.sleep(1)


async def uses_a_thread(ctx):
    await asyncio.to_thread(print)


async def connects(ctx):
    await asyncio.open_unix_connection("absent.sock")


@pytest.mark.parametrize(
    ("run", "line"), [(sleeps, "time.sleep(1)"), (uses_a_thread, "to_thread(print)"), (connects, "absent.sock")]
)
async def test_real_io_blocks_the_run_with_its_line_and_advice(play, run, line):
    error = await blocked(await play(run))
    assert error.type == "NotDeterministic" and line in error.message and "step" in error.message


async def test_awaiting_the_hosts_future_blocks_the_run_with_its_line(play):
    hosts = asyncio.get_running_loop().create_future()

    async def run(ctx):
        await hosts

    assert "await hosts" in (await blocked(await play(run))).message


async def spins(ctx):
    while True:
        pass


async def spins_politely(ctx):
    while True:
        await asyncio.sleep(0)


async def spins_and_swallows(ctx):
    while True:
        try:  # noqa: SIM105
            await spins(ctx)
        except BaseException:
            pass


async def swallows_at_every_level(ctx):
    while True:
        with contextlib.suppress(BaseException):
            try:
                await spins_and_swallows(ctx)
            finally:
                ctx.progress("again")


@pytest.mark.parametrize("run", [spins, spins_politely, spins_and_swallows, swallows_at_every_level])
async def test_a_run_that_spins_is_blocked_and_the_others_go_on(serve, run):
    engine = await serve(flow(run), flow(lambda ctx: do(ctx, "fine"), "Other"))
    engine.runtime.core.runner.watchdog.seconds = 0.05
    await engine.start("Flow", id="r")
    engine.runtime.core.runner.watchdog.seconds = 2
    assert (await blocked(engine)).type == "Stalled"
    assert await (await engine.start("Other")).result() == "fine"


async def test_a_run_cannot_swallow_its_block(play):
    async def run(ctx):
        while True:
            with contextlib.suppress(BaseException):
                time.sleep(1)
                await do(ctx, "went on")

    assert (await blocked(await play(run))).type == "NotDeterministic" and not done


async def test_clocks_and_randomness_imported_inside_a_function_are_recorded(play):
    async def run(ctx):
        import random as rng
        from datetime import datetime as moment
        from uuid import uuid4 as new_id

        drawn = [rng.random(), moment.now(), new_id()]
        recorded = await ctx.step("keep", lambda: drawn)
        await ctx.sleep("1h")
        return drawn == recorded

    assert await (await play(run)).result("r") is True


async def test_futures_and_tasks_made_by_hand_keep_their_order_in_a_wait(play):
    async def run(ctx):
        futures = [asyncio.Future() for _ in range(8)]
        for n, future in enumerate(futures):
            future.set_result(n)
        tasks = [asyncio.Task(asyncio.sleep(0, n)) for n in range(8, 16)]
        finished, _ = await asyncio.wait(futures + tasks)
        assert all(isinstance(each, asyncio.Future) for each in finished)
        return sorted([await ctx.step("s", abs, each.result()) for each in finished])

    assert await (await play(run)).result("r") == list(range(16))


async def test_an_async_predicate_is_refused_rather_than_taken_as_true(play):
    async def never():
        return False

    async def run(ctx):
        await ctx.condition(never)

    assert "plain function" in (await failure(await play(run))).message
