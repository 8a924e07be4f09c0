import asyncio
import contextlib
from datetime import timedelta

import pytest

from mqttflow.runtime.features.lock_queue import LockQueue
from mqttflow.runtime.model.records import Link, LockRequest
from tests.runtime.effects import broken, do, done, failure, flow, held, held_thread, release, state, work


async def guarded(ctx):
    async with ctx.lock("door", slots=ctx.input or 1):
        await ctx.step("enter", work, ctx.id)
        if await ctx.signal("leave"):
            raise ValueError


Guarded = flow(guarded, "Guarded")


async def test_slots_go_first_come_also_across_a_crash(serve):
    engine = await serve(Guarded)
    for id in "abcd":
        await engine.start(Guarded, 2, id=id)
        await engine.settle()  # In a cluster, a run asks for the lock some time after its start is answered.
    assert [(wait.kind, "door" in wait.name) for wait in (await state(engine, "d")).waiting_for] == [("lock", True)]
    await engine.crash()
    assert done == ["a", "b"]
    await engine.signal("b", "leave")
    await engine.settle()
    assert done == ["a", "b", "c"]


@pytest.mark.parametrize(
    "end",
    [
        lambda engine: engine.signal("r", "leave", False),
        lambda engine: engine.signal("r", "leave", True),
        lambda engine: engine.cancel("r"),
        lambda engine: engine.cancel("r", force=True),
    ],
    ids=["completed", "failed", "cancelled", "forced"],
)
async def test_a_lock_is_freed_however_the_run_ends(play, end):
    engine = await play(Guarded)
    for id in ("gives-up", "next"):
        await engine.start(Guarded, id=id)
    await engine.cancel("gives-up")
    await end(engine)
    await engine.settle()
    assert done == ["r", "next"]


@pytest.mark.parametrize("how", ["cancel", "force", "sibling fails"])
async def test_a_lock_is_not_freed_while_a_body_under_it_still_runs(play, how):
    async def run(ctx):
        async with ctx.lock("door"):
            await asyncio.gather(do(ctx, "sibling", held), do(ctx, "thread", held_thread))

    broken.add("sibling")
    engine = await play(run, others=[Guarded])
    await engine.start(Guarded, id="next")
    await (release(engine, "sibling") if how == "sibling fails" else engine.cancel("r", force=how == "force"))
    await engine.settle()
    assert "next" not in done
    await release(engine, "thread")
    assert done[-2:] == ["thread", "next"]


async def test_a_wait_for_a_lock_can_time_out(play):
    async def impatient(ctx):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(60), ctx.lock("door"):
                await do(ctx, "too late")
        await ctx.signal("never")

    engine = await play(Guarded, others=[flow(impatient)])
    await engine.start("Flow")
    await engine.start(Guarded, id="next")
    await engine.skip("2m")
    await engine.signal("r", "leave")
    await engine.settle()
    assert done == ["r", "next"]


async def ranked(ctx):
    async with ctx.lock("ports", 2, priority=ctx.input or 0) as lock:
        await ctx.step("enter", lambda: work((ctx.id, lock.slot, lock.token)))
        await ctx.signal("leave")
        await do(ctx, f"{ctx.id} leaves")
        return lock.slot


Ranked = flow(ranked, "Ranked")


def entered():
    return [each for each in done if isinstance(each, tuple)]


async def leave(engine, *ids):
    for id in ids:
        await engine.signal(id, "leave")
        await engine.settle()


async def test_waiters_go_by_priority_and_get_the_slot_that_was_freed(serve):
    engine = await serve(Ranked)
    for id, priority in {"a": 0, "b": 0, "low": -1, "c": 0, "high": 5, "gone": 9, "d": 0, "high too": 5}.items():
        await engine.start(Ranked, priority, id=id)
        await engine.settle()
    await engine.cancel("gone")
    await leave(engine, "b")
    await engine.crash()
    await leave(engine, "high", "a", "c", "high too")
    ids, slots, tokens = zip(*entered(), strict=True)
    assert ids == ("a", "b", "high", "high too", "c", "d", "low")
    assert slots == (0, 1, 1, 1, 0, 0, 1)
    assert list(tokens) == sorted(set(tokens))


async def test_tokens_grow_across_idle_times_a_crash_and_a_clock_that_is_set_back(serve):
    engine = await serve(Ranked, retention="1s")
    began = engine.now()
    for id in "abc":
        await engine.skip("1m")
        await engine.start(Ranked, id=id)
        await leave(engine, id)
        await engine.skip("5s")
        await engine.set_clock(began - timedelta(hours=ord(id)))
        await engine.crash()
    tokens = [token for *_, token in entered()]
    assert len(tokens) == 3
    assert tokens == sorted(set(tokens))


async def test_a_resumed_run_waits_for_its_own_slot_and_holds_up_nobody(serve):
    engine = await serve(Ranked)
    broken.add("a leaves")
    await engine.start(Ranked, id="a")
    await leave(engine, "a")
    await engine.start(Ranked, id="b")
    await engine.settle()
    broken.clear()
    await engine.resume("a")
    await engine.settle()
    await engine.start(Ranked, id="c")
    assert (await state(engine, "a")).status == "waiting"
    assert [each[:2] for each in entered()] == [("a", 0), ("b", 0), ("c", 1)]
    await engine.crash()
    await leave(engine, "b")
    assert await engine.result("a") == 0


async def test_a_priority_that_is_no_whole_number_is_refused_with_what_to_write(serve):
    engine = await serve(Ranked)
    for priority in ("high", 1.5, 2**64):
        run = await engine.start(Ranked, priority)
        assert "write priority=10" in (await failure(engine, run.id)).message


def test_holders_from_format_1_keep_slot_0_from_everybody_else():
    queue, links = LockQueue(), [Link(id, b"", "ctx.lock", 1) for id in "abcd"]
    for n, link in enumerate(links):
        queue.add(LockRequest("ports", n, link, 2, granted=n < 2))
    assert queue.admit_next() is None
    queue.remove(links[0])
    assert queue.admit_next().slot == 1
    queue.remove(links[1])
    assert queue.admit_next().slot == 0
