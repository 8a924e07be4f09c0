"""Several outcomes for one run in one batch are recorded together, and its code gets each as if it came alone."""

import asyncio
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from mqttflow import Engine
from mqttflow.runtime.commit import commits, dispatch
from mqttflow.runtime.commit.loop import CommitLoop
from mqttflow.runtime.commit.queue import MessageQueue
from mqttflow.runtime.runs.driver import Driver
from mqttflow.runtime.settings import Settings
from tests.runtime.effects import blocked, do, done, flow, held, release, state
from tests.support.polling import until

WIDTH = 6
ALL = list(range(WIDTH))
gates = []


@pytest.fixture(autouse=True)
def outcomes_were_grouped(monkeypatch):
    further, record = [], Driver.record_last
    monkeypatch.setattr(
        Driver, "record_last", lambda self, *args: record(self, *args) or further.append(self.further_entries)
    )
    yield
    assert any(further)


def wide(after, width=WIDTH, **attributes):
    """All steps end in one batch. `after(ctx, n)` is awaited when the code has the outcome of step `n`."""

    async def run(ctx):
        order = []

        async def branch(n):
            await ctx.step("part", held, "gate")
            order.append(n)
            await after(ctx, n)

        await asyncio.gather(*map(branch, range(width)))
        return order

    return flow(run, **attributes)


async def deadline_soon():
    gates.append(gate := asyncio.Event())
    await gate.wait()
    return datetime.now(UTC) + timedelta(seconds=0.1)


async def nothing(ctx, n):
    pass


async def play_through(play, workflow, **settings):
    engine = await play(workflow, patience=0.05, **settings)
    await release(engine, "gate")
    return engine


@pytest.mark.parametrize("slice_seconds", [0, 10])
async def test_more_outcomes_than_a_group_takes_arrive_once_and_in_order(play, monkeypatch, slice_seconds):
    monkeypatch.setattr(commits, "SLICE_SECONDS", slice_seconds)
    width = 2 * dispatch.GROUP_FURTHER_ENTRIES + 3
    engine = await play_through(play, wide(nothing, width))
    assert await engine.result("r") == list(range(width))


@pytest.mark.parametrize(("steps", "progress"), [(1, None), (0, "half")])
async def test_what_an_outcome_leads_to_is_done_although_a_later_one_blocks_the_run(play, steps, progress):
    def version(is_mended):
        async def after(ctx, n):
            if n == 2 and steps:
                await do(ctx, "asked")
            elif n == 2:
                ctx.progress(progress)
            elif n == 4 and not is_mended:
                time.sleep(1)

        return wide(after)

    engine = await play_through(play, version(False))
    assert (await blocked(engine)).type == "NotDeterministic"
    assert ((await state(engine)).progress, done.count("asked")) == (progress, steps)
    await engine.restart([version(True)])
    await engine.resume("r")
    assert (await engine.result("r"), done.count("asked"), done.count("gate")) == (ALL, steps, WIDTH)


async def test_an_exception_blocks_the_run_at_the_outcome_that_led_to_it(play):
    def version(is_mended):
        async def run(ctx):
            order, steps = [], [asyncio.ensure_future(ctx.step("part", held, "gate")) for _ in ALL]
            for n, step in enumerate(steps):
                await step
                order.append(n if is_mended or n != 3 else n / 0)
            return order

        return flow(run, on_error="block")

    engine = await play_through(play, version(False))
    assert (await blocked(engine)).type == "ZeroDivisionError"
    run = await engine.runtimes[0].store.find_run("r")
    assert (run.activated, run.entries) == (1 + 3, 1 + WIDTH)
    await engine.restart([version(True)])
    await engine.resume("r")
    assert (await engine.result("r"), done) == (ALL, ["gate"] * WIDTH)


async def test_a_patch_counts_from_the_outcome_at_which_it_was_taken(play):
    async def after(ctx, n):
        if n == 3 and ctx.patched("late"):
            await ctx.signal("go")

    engine = await play_through(play, wide(after))
    assert (await engine.runtimes[0].store.find_run("r")).patches == {"late": 1 + 3}
    await engine.restart()
    await engine.signal("r", "go")
    assert await engine.result("r") == ALL


async def test_a_race_whose_losers_have_finished_too_replays_alike(play):
    async def run(ctx):
        winner, _ = await ctx.race(**{name: ctx.step(name, held, "gate") for name in "abc"})
        return winner, await ctx.signal("go")

    engine = await play_through(play, run)
    await engine.restart()
    await engine.signal("r", "go", 1)
    assert await engine.result("r") == ("a", 1)


async def test_a_journal_that_fills_up_among_the_outcomes_loses_none(play):
    engine = await play_through(play, wide(nothing), max_journal_entries=WIDTH)
    assert (await blocked(engine)).type == "JournalFull"
    engine._settings = Settings()
    await engine.restart()
    await engine.resume("r")
    assert (await engine.result("r"), done) == (ALL, ["gate"] * WIDTH)


async def test_the_turn_that_an_outcome_begins_stays_although_a_later_one_blocks_the_run(play):
    async def child(ctx):
        await ctx.step("part", held, "gate")

    kid = flow(child, "Kid")

    async def run(ctx):
        await asyncio.gather(ctx.child(kid), ctx.child(kid))
        raise ValueError

    engine = await play_through(play, flow(run, on_error="block"), others=[kid])
    assert (await blocked(engine)).type == "ValueError"
    turn = (await engine.runtimes[0].store.find_run("r")).turn
    assert (turn.n, turn.cause) == (2, "child")


async def test_each_outcome_may_lead_to_as_many_messages_as_it_could_alone(play, monkeypatch):
    stored, send = [], MessageQueue.send
    monkeypatch.setattr(dispatch, "CASCADE_MESSAGES", 4)
    monkeypatch.setattr(commits, "SLICE_SECONDS", 10)
    monkeypatch.setattr(MessageQueue, "send", lambda *args: stored.append(type(args[2]).__name__) or send(*args))
    engine = await play_through(play, wide(lambda ctx, n: ctx.publish("out", n)))
    assert await engine.result("r") == ALL
    assert not stored


async def test_outcomes_that_came_in_time_beat_a_deadline_that_the_first_of_them_sets(tmp_path):
    async def run(ctx):
        await ctx.sleep(0.001)  # Until a probe has returned, the engine holds back every timer anyway.
        first, second, third = [asyncio.ensure_future(ctx.step("part", deadline_soon)) for _ in range(3)]
        deadline = await first

        async def rest():
            await ctx.race(stop=ctx.signal("stop"), done=second)
            await third

        return (await ctx.race(in_time=rest(), timed_out=ctx.sleep_until(deadline)))[0]

    workflow, gates[:] = flow(run), []
    async with Engine([workflow], tmp_path) as engine:
        await engine.start(workflow, id="r")
        await until(lambda: len(gates) == 3)
        for gate in gates:
            gate.set()
        await asyncio.sleep(0)  # The three outcomes are submitted, and the engine gets to them after the deadline.
        time.sleep(0.15)
        assert await engine.result("r") == "in_time"


async def test_a_predicate_that_swallows_its_stall_blocks_the_run_without_failing_the_batch(play, monkeypatch):
    async def run(ctx):
        ended = []

        def has_all():
            if len(ended) == 1:
                with suppress(BaseException):
                    watchdog.seconds = 0.2
                    threading.Event().wait(20)
            return len(ended) == WIDTH

        async def branch():
            ended.append(await ctx.step("part", held, "gate"))

        await asyncio.gather(ctx.condition(has_all), *(branch() for _ in ALL))

    engine, failed, diagnose = await play(run, patience=0.05), [], CommitLoop._diagnose
    watchdog = engine.runtime.core.runner.watchdog
    monkeypatch.setattr(CommitLoop, "_diagnose", lambda *args: failed.append(args[1]) or diagnose(*args))
    await release(engine, "gate")
    assert ((await blocked(engine)).type, failed) == ("Stalled", [])
