"""Runs that start or hear of a step in one batch go on together, and each behaves as it would alone."""

import asyncio
import itertools
import signal
import subprocess
import sys
import threading
import time

import pytest

from mqttflow import StoreError
from mqttflow.runtime.commit import commits, dispatch
from mqttflow.runtime.commit.participant import Participant
from tests.runtime.effects import blocked, do, done, flow, held, release, state, status

from .test_failed_commits import Disk

IDS = ["a", "b", "c", "d", "e"]
NEIGHBOURS = ["a", "b", "d", "e"]
CROWD = [f"run-{n}" for n in range(dispatch.GROUP_RUNS + 6)]


async def together(engine, *commands):
    """Sends the commands in this order, and checks that one batch took them all."""
    sizes = []

    class Sizes(Participant):
        async def batch_opened(self, items):
            sizes.append(len(items))

    await engine.settle()
    engine.runtime.join(watcher := Sizes())
    answers = await asyncio.gather(*commands)
    engine.runtime.leave(watcher)
    assert sizes[0] >= len(commands)
    return answers


async def start_together(engine, ids):
    await together(engine, *(engine.start("Flow", id=id) for id in ids))


async def results(engine, ids):
    await engine.settle()
    return [await engine.result(id) for id in ids]


def sleeps():
    time.sleep(1)


def raises():
    raise ValueError("only this run")


@pytest.mark.parametrize("after_a_step", [False, True])
@pytest.mark.parametrize(
    ("misdeed", "ending", "error"), [(sleeps, "blocked", "NotDeterministic"), (raises, "failed", "ValueError")]
)
async def test_a_run_that_goes_wrong_leaves_its_neighbours_alone(serve, after_a_step, misdeed, ending, error):
    async def run(ctx):
        if after_a_step:
            await do(ctx, "gate", held)
        if ctx.id == "c":
            misdeed()
        return await do(ctx, ctx.id)

    engine = await serve(flow(run), patience=0.05)
    await start_together(engine, IDS)
    await release(engine, "gate")
    assert await results(engine, NEIGHBOURS) == NEIGHBOURS
    assert [what for what in done if what != "gate"] == NEIGHBOURS
    culprit = await state(engine, "c")
    assert (culprit.status, culprit.error.type) == (ending, error)


async def test_the_watchdog_blames_only_the_run_that_stalls(serve):
    async def run(ctx):
        watchdog.seconds = 0.2 if ctx.id == "c" else 2
        if ctx.id == "c":
            threading.Event().wait(20)
        return await do(ctx, ctx.id)

    engine = await serve(flow(run))
    watchdog = engine.runtime.core.runner.watchdog
    await start_together(engine, IDS)
    assert await results(engine, NEIGHBOURS) == done == NEIGHBOURS
    error = await blocked(engine, "c")
    assert error.type == "Stalled" and ".wait(20)" in error.message


async def test_a_group_that_outlasts_its_slice_of_time_activates_each_run_once(serve, monkeypatch):
    monkeypatch.setattr(commits, "SLICE_SECONDS", 0)
    engine = await serve(flow(lambda ctx: do(ctx, ctx.id)))
    await start_together(engine, CROWD)
    assert await results(engine, CROWD) == done == CROWD


async def test_a_lock_is_granted_in_the_order_of_the_starts(serve):
    async def run(ctx):
        async with ctx.lock("l"):
            return await do(ctx, ctx.id)

    engine = await serve(flow(run))
    await start_together(engine, CROWD)
    assert await results(engine, CROWD) == done == CROWD


async def test_commands_straight_after_a_start_find_the_run_under_way(serve):
    async def run(ctx):
        try:
            return [await ctx.signal("n"), await ctx.signal("n")]
        finally:
            await do(ctx, ctx.id)

    engine = await serve(flow(run))
    await together(
        engine,
        engine.start("Flow", id="a"),
        engine.start("Flow", id="b"),
        engine.start("Flow", id="a"),
        engine.signal("a", "n", 1),
        engine.start("Flow", id="c"),
        engine.cancel("c"),
        engine.signal("a", "n", 2),
    )
    assert await engine.result("a") == [1, 2]
    assert [await status(engine, id) for id in "bc"] == ["waiting", "cancelled"]
    assert done == ["c", "a"]


@pytest.mark.parametrize("slice_ends_at", [None, "c"])
async def test_two_outcomes_for_one_run_in_one_batch_reach_its_code_in_turn(serve, slice_ends_at):
    async def run(ctx):
        first, second = [asyncio.ensure_future(ctx.step(name, held, "gate")) for name in "xy"]
        await first
        if ctx.id == slice_ends_at:
            threading.Event().wait(2 * commits.SLICE_SECONDS)
        await second
        return await do(ctx, ctx.id)

    engine = await serve(flow(run), patience=0.05)
    await start_together(engine, IDS)
    await release(engine, "gate")
    assert await results(engine, IDS) == IDS
    assert done == ["gate"] * 2 * len(IDS) + IDS


async def test_parents_of_one_group_share_a_child_that_ends_at_once(serve):
    async def child(ctx):
        return str(ctx.uuid())

    engine = await serve(flow(lambda ctx: ctx.child("Child", id="shared")), flow(child, "Child"))
    await start_together(engine, IDS)
    assert await results(engine, IDS) == [await engine.result("shared")] * len(IDS)


async def test_runs_that_continue_as_new_in_one_group_keep_their_own_signals(serve):
    async def run(ctx):
        return await ctx.signal("n") if ctx.input else ctx.continue_as_new(True)

    engine = await serve(flow(run))
    await together(engine, *(engine.start("Flow", id=id) for id in IDS), *(engine.signal(id, "n", id) for id in IDS))
    await engine.restart()
    assert await results(engine, IDS) == IDS


async def test_each_run_closes_its_own_generators(serve):
    async def run(ctx):
        async def numbers():
            try:
                yield 1
            finally:
                await do(ctx, ctx.id)

        await anext(numbers())

    engine = await serve(flow(run))
    hooks = sys.get_asyncgen_hooks()
    await start_together(engine, IDS)
    await results(engine, IDS)
    assert [[step.step for step in await engine.steps(id)] for id in IDS] == [[id] for id in IDS]
    assert done == IDS and sys.get_asyncgen_hooks() == hooks


async def test_a_group_acts_once_when_each_commit_fails_once(serve):
    async def run(ctx):
        await ctx.atomic("count", lambda txn: txn.tables.T.put({}))
        async with ctx.lock("l", slots=2):
            return await do(ctx, ctx.id)

    engine = await serve(flow(run))
    disk = Disk(engine, itertools.cycle([True, False]).__next__)
    await start_together(engine, IDS)
    assert await results(engine, IDS) == done == IDS
    assert len(engine.tables.T.scan()) == len(IDS) and disk.refused > 3


async def test_a_batch_that_fails_while_activations_are_pending_leaves_none_of_them_behind(serve, monkeypatch, caplog):
    async def run(ctx):
        await do(ctx, "gate", held)
        return await do(ctx, ctx.id)

    engine = await serve(flow(run), patience=0.05)
    await start_together(engine, IDS)
    await engine.settle()
    executor, refused = engine.runtime.core.executor, []

    def complete(finish, complete=executor.complete):
        if finish.id == "c" and not refused:
            refused.append(finish)
            raise StoreError("the disk cannot be read")
        complete(finish)

    monkeypatch.setattr(executor, "complete", complete)
    await release(engine, "gate")
    assert await results(engine, IDS) == IDS
    assert refused and done == ["gate"] * len(IDS) + IDS
    assert "is blocked" not in caplog.text


async def test_each_run_of_a_group_has_its_own_limit_on_messages(serve, monkeypatch):
    """What one start sets off fits its commit, so the run is listening when the start is acknowledged."""
    monkeypatch.setattr(dispatch, "CASCADE_MESSAGES", 50)

    async def run(ctx):
        for n in range(20):
            await ctx.publish(f"devices/{ctx.id}/setting/{n}", "on")
        return (await ctx.message(f"devices/{ctx.id}/ready")).text

    async def start_and_answer(id):
        await engine.start("Flow", id=id)
        engine.broker.publish(f"devices/{id}/ready", id)

    engine = await serve(flow(run))
    await together(engine, *map(start_and_answer, IDS))
    assert [await status(engine, id) for id in IDS] == ["completed"] * len(IDS)


DEADLY = """
import asyncio, os, signal, mqttflow

class Flow(mqttflow.Workflow):
    async def run(self, ctx):
        if ctx.id == "c":
            os.kill(os.getpid(), signal.SIGKILL)

async def main():
    async with mqttflow.Engine([Flow], data="data") as engine:
        await asyncio.gather(*(engine.start(Flow, id=id) for id in "abcde"))
        for id in "abcde":
            state = await engine.get(id)
            print(state.error.type if state.error else state.status)

asyncio.run(main())
"""


def test_only_the_run_that_kills_the_process_is_blamed(tmp_path):
    command = [sys.executable, "-c", DEADLY]
    lives = [subprocess.run(command, cwd=tmp_path, timeout=120, capture_output=True, text=True) for _ in range(4)]
    assert [life.returncode for life in lives] == [-signal.SIGKILL] * 3 + [0]
    assert lives[-1].stdout.split() == ["completed", "completed", "CrashLoop", "completed", "completed"]


async def test_atomics_of_one_group_see_each_others_writes_and_each_reaches_its_run(serve):
    def take_number(txn):
        counter = txn.tables.T.get("counter") or {"id": "counter", "n": 0}
        txn.tables.T.put(counter | {"n": counter["n"] + 1})
        return counter["n"]

    async def run(ctx):
        both = await asyncio.gather(ctx.atomic("a", take_number), ctx.atomic("b", take_number))
        return [*both, await ctx.atomic("c", take_number)]

    engine = await serve(flow(run))
    await start_together(engine, CROWD)
    assert sorted(itertools.chain(*await results(engine, CROWD))) == list(range(3 * len(CROWD)))
