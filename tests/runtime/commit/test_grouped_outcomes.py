"""Several outcomes for one run in one batch are recorded together, and its code gets each as if it came alone."""

import asyncio
import time

import pytest

from mqttflow.runtime.commit import commits, dispatch
from mqttflow.runtime.runs.driver import Driver
from mqttflow.runtime.settings import Settings
from tests.runtime.effects import blocked, do, done, flow, held, release, state

WIDTH = 6
ALL = list(range(WIDTH))


@pytest.fixture(autouse=True)
def outcomes_were_grouped(monkeypatch):
    pending, ask = [], Driver.pending_entries
    monkeypatch.setattr(Driver, "pending_entries", lambda *args: pending.append(ask(*args)) or pending[-1])
    yield
    assert max(pending) > 1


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


async def nothing(ctx, n):
    pass


async def play_through(play, workflow, **settings):
    engine = await play(workflow, patience=0.05, **settings)
    await release(engine, "gate")
    return engine


@pytest.mark.parametrize("slice_seconds", [0, 10])
async def test_more_outcomes_than_a_group_takes_arrive_once_and_in_order(play, monkeypatch, slice_seconds):
    monkeypatch.setattr(commits, "SLICE_SECONDS", slice_seconds)
    width = 2 * dispatch.GROUP_ENTRIES_A_RUN + 3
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
