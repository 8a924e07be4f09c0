import asyncio
import contextlib

import pytest

from mqttflow import Retry, WaitTimeout
from tests.runtime.effects import (
    broken,
    do,
    done,
    failure,
    flow,
    held,
    held_thread,
    refusal,
    release,
    state,
    status,
    work,
)


async def mend(engine, id="r"):
    assert await status(engine, id) == "failed"
    broken.clear()
    await engine.resume(id)
    await engine.settle()


async def test_a_failed_run_goes_on_from_its_failed_step_with_fresh_retries(play):
    async def run(ctx):
        await do(ctx, "a")
        await do(ctx, "b", retry=Retry(2))
        return await ctx.signal("kept"), ctx.attempt

    broken.add("b")
    engine = await play(run)
    await engine.signal("r", "kept", 1)
    await failure(engine)
    await engine.resume("r")
    await failure(engine)
    await engine.restart()
    await mend(engine)
    assert await engine.result("r") == (1, 3) and done == ["a", *"bbbbb"]


async def test_siblings_that_completed_are_kept_and_those_that_were_cancelled_run(play):
    async def run(ctx):
        return await asyncio.gather(
            do(ctx, "early"), do(ctx, "bad", held), do(ctx, "late", held_thread), do(ctx, "cut", held)
        )

    broken.add("bad")
    engine = await play(run)
    await release(engine, "bad", "late", "cut")
    await mend(engine)
    assert await engine.result("r") == ["early", "bad", "late", "cut"]
    assert done == ["early", "bad", "late", "bad", "cut"]


async def test_a_sibling_that_was_in_backoff_waits_out_its_pause(play):
    async def run(ctx):
        async def second():
            await ctx.signal("go")
            return await do(ctx, "bad")

        return await asyncio.gather(do(ctx, "flaky", retry=Retry(3, delay="1h", backoff=1)), second())

    broken.update(["flaky", "bad"])
    engine = await play(run)
    await engine.signal("r", "go")
    await engine.settle()
    broken.remove("bad")
    await engine.resume("r")
    await engine.skip("90m")
    broken.clear()
    assert await engine.result("r") == ["flaky", "bad"] and done == ["flaky", "bad", "bad", "flaky", "flaky"]


async def test_a_resumed_run_waits_for_the_lock_that_it_held(play):
    async def run(ctx):
        async with ctx.lock("door"):
            await ctx.step("work", work, ctx.id)
            await ctx.signal("leave")

    broken.add("r")
    engine = await play(run)
    await engine.start("Flow", id="other")
    await mend(engine)
    await engine.signal("r", "leave")
    await engine.crash()
    assert done == ["r", "other"] and (await state(engine)).waiting_for[0].kind == "lock"
    await engine.signal("other", "leave")
    assert await status(engine) == "completed" and done == ["r", "other", "r"]


async def test_a_run_that_compensated_is_not_resumed(play):
    async def run(ctx):
        try:
            await do(ctx, "ship")
        except ConnectionError:
            await do(ctx, "refund")
            raise

    broken.update(["ship", "refund"])
    engine = await play(run)
    await mend(engine)  # The compensation failed, and that much can be taken up.
    refused = await refusal(engine.resume("r"))
    assert refused.code == "conflict" and "'refund' after 'ship'" in refused.message
    assert done == ["ship", "refund", "refund"]


async def test_the_failed_clean_up_of_a_sibling_is_taken_up(play):
    async def run(ctx):
        async def sibling():
            try:
                await ctx.sleep("1d")
            finally:
                await do(ctx, "undo")

        await asyncio.gather(sibling(), do(ctx, "bad"))

    broken.update(["bad", "undo"])
    engine = await play(run)
    await mend(engine)
    assert await status(engine) == "failed" and done == ["bad", "undo", "undo"]


async def test_a_fault_in_run_itself_is_mended_by_new_code(play):
    async def faulty(ctx):
        return (await do(ctx, "a")).uper()

    async def mended(ctx):
        return (await do(ctx, "a")).upper()

    engine = await play(faulty)
    await engine.restart([flow(mended)])
    await mend(engine)
    assert await engine.result("r") == "A" and done == ["a"]


async def two_steps(ctx):
    return await do(ctx, "a") + await do(ctx, "b")


async def idle(ctx):
    return await ctx.signal("go"), await ctx.signal("early")


Child = flow(two_steps, "Child", retention="1h")
Idle = flow(idle, "Idle")


async def test_a_childs_failure_is_resumed_through_its_parent(play):
    broken.add("b")
    engine = await play(lambda ctx: ctx.child(Child, id="c"), others=[Child])
    assert "resume that run" in (await refusal(engine.resume("c"))).message
    await mend(engine)
    assert await engine.result("r") == "ab" and done == ["a", "b", "b"]


async def test_a_child_that_retention_has_removed_is_not_begun_again(play):
    broken.add("b")
    engine = await play(lambda ctx: ctx.child(Child), others=[Child])
    await engine.skip("2h")
    assert "retention" in (await refusal(engine.resume("r"))).message and done == ["a", "b"]


async def test_a_child_that_was_refused_starts_once_its_class_exists(play):
    parent = flow(lambda ctx: ctx.child("Child"))
    engine = await play(parent)
    await engine.restart([parent, Child])
    await mend(engine)
    assert await engine.result("r") == "ab"


async def test_a_child_that_the_engine_cancelled_goes_on_with_its_own_children(play):
    async def middle(ctx):
        return await do(ctx, "first"), await ctx.child("Idle", id="leaf")

    async def run(ctx):
        async def failing():
            await ctx.signal("fail")
            return await ctx.child(Child)

        return await asyncio.gather(failing(), ctx.child("Middle", id="middle"))

    broken.add("b")
    engine = await play(run, others=[Child, flow(middle, "Middle"), Idle])
    await engine.signal("leaf", "early", "kept")
    await engine.signal("r", "fail")
    assert [await status(engine, id) for id in ("middle", "leaf")] == ["cancelled"] * 2
    await mend(engine)
    await engine.restart()
    await engine.signal("leaf", "go", "now")
    assert await engine.result("r") == ["ab", ("first", ("now", "kept"))] and done == ["first", "a", "b", "b"]


async def test_a_child_that_a_client_cancelled_bars_the_resume(play):
    engine = await play(lambda ctx: ctx.child(Idle, id="i"), others=[Idle])
    await engine.cancel("i")
    await failure(engine)
    assert "i was cancelled" in (await refusal(engine.resume("r"))).message


async def test_a_cancelled_child_that_compensated_bars_the_resume(play):
    async def careful(ctx):
        try:
            await ctx.signal("never")
        finally:
            await do(ctx, "refund")

    async def run(ctx):
        await asyncio.gather(ctx.child(Child), ctx.child("Careful", id="c"))

    broken.add("b")
    engine = await play(run, others=[Child, flow(careful, "Careful")])
    assert "c went on to 'refund' after it was cancelled" in (await refusal(engine.resume("r"))).message
    assert (await state(engine)).attempt == 1


async def test_a_child_that_lost_a_race_stays_cancelled(play):
    async def run(ctx):
        async def racer():
            return await ctx.race(child=ctx.child(Idle, id="i"), nap=ctx.sleep("1s"))

        return await asyncio.gather(racer(), do(ctx, "bad", held))

    broken.add("bad")
    engine = await play(run, others=[Idle])
    await engine.skip("1s")
    await release(engine, "bad")
    await mend(engine)
    assert await engine.result("r") == [("nap", None), "bad"] and (await state(engine, "i")).attempt == 1


async def test_a_request_that_timed_out_is_sent_again_with_fresh_retries(play):
    async def run(ctx):
        return (await ctx.request("lamp/set", "ON", reply="lamp/state", timeout="5s", retry=Retry(2))).text

    engine = await play(run)
    for sent in (2, 4):
        assert (await failure(engine)).type == "WaitTimeout" and len(engine.broker.published("lamp/set")) == sent
        await engine.skip("1h")
        await engine.resume("r")
    await engine.restart()
    await engine.publish("lamp/state", "ON")
    assert await engine.result("r") == "ON" and len(engine.broker.published("lamp/set")) == 5


async def test_a_request_that_a_siblings_failure_cut_short_is_sent_again(play):
    async def run(ctx):
        return (await asyncio.gather(ctx.request("q", reply="a"), do(ctx, "bad", held)))[0].text

    broken.add("bad")
    engine = await play(run)
    await release(engine, "bad")
    engine.broker.on("q")(lambda _: engine.broker.publish("a", "answer"))
    await mend(engine)
    assert await engine.result("r") == "answer"


async def in_timeout(ctx):
    async with asyncio.timeout(60):
        return await ctx.signal("go")


async def with_own_error(ctx):
    with contextlib.suppress(WaitTimeout):
        return await ctx.signal("go", timeout="1m")
    raise LookupError("nobody answered")


async def under_lock(ctx):
    async with ctx.lock("door"):
        return await ctx.signal("go", timeout="1m")


@pytest.mark.parametrize(
    "wait",
    [
        lambda ctx: ctx.signal("go", timeout="1m"),
        lambda ctx: asyncio.wait_for(ctx.signal("go"), 60),
        in_timeout,
        with_own_error,
        under_lock,
    ],
    ids=["timeout", "wait_for", "in_timeout", "with_own_error", "under_lock"],
)
async def test_a_wait_that_timed_out_waits_anew_and_earlier_ones_stay_over(play, wait):
    async def run(ctx):
        with contextlib.suppress(WaitTimeout):
            await ctx.signal("go", timeout="1h")
        await ctx.sleep("1h")
        return await wait(ctx)

    engine = await play(run)
    await failure(engine)
    await engine.skip("10m")
    await engine.resume("r")
    await engine.skip("59s")
    assert await status(engine) == "waiting"
    await engine.skip("1s")
    await mend(engine)
    await engine.restart(down="30s")
    await engine.signal("r", "go", "at last")
    assert await engine.result("r") == "at last"


async def test_a_timeout_around_a_failed_step_begins_anew(play):
    async def run(ctx):
        async with asyncio.timeout(60):
            return await do(ctx, "bad")

    broken.add("bad")
    engine = await play(run)
    await engine.skip("1h")
    await mend(engine)
    assert await engine.result("r") == "bad"


async def test_new_code_that_copes_with_the_timeout_does_not_wait_again(play):
    async def mended(ctx):
        with contextlib.suppress(WaitTimeout):
            await ctx.signal("go", timeout="1m")
        return "coped"

    engine = await play(with_own_error)
    await failure(engine)
    await engine.restart([flow(mended)])
    await mend(engine)
    assert await status(engine) == "completed"


async def test_a_run_that_acted_on_its_timeout_is_not_resumed(play):
    async def run(ctx):
        try:
            await ctx.signal("go", timeout="1m")
        finally:
            await do(ctx, "refund")

    engine = await play(run)
    await failure(engine)
    assert "'refund' after a wait timed out" in (await refusal(engine.resume("r"))).message


async def test_unread_signals_and_messages_are_there_after_a_resume(play):
    async def run(ctx):
        async with ctx.subscribe("door") as inbox:
            await do(ctx, "bad", held)
            return [(await inbox.next()).text for _ in range(2)], await ctx.signal("n")

    broken.add("bad")
    engine = await play(run)
    await engine.publish("door", "before")
    await engine.signal("r", "n", 1)
    await release(engine, "bad")
    await mend(engine)
    await engine.publish("door", "after")
    assert await engine.result("r") == (["before", "after"], 1)


async def test_a_resume_only_adds_to_the_journal(play):
    async def journal():
        store = engine.runtime.store
        return (await store.history((await store.find_run("r")).serial)).journal

    async def run(ctx):
        return await do(ctx, "bad", retry=Retry(3)), ctx.attempt

    broken.add("bad")
    engine = await play(run)
    await failure(engine)
    before = await journal()
    await mend(engine)
    after = await journal()
    assert after[: len(before)] == before and await engine.result("r") == ("bad", 2)
    errors = [(type(entry).__name__, entry.error.message) for entry in after if getattr(entry, "error", None)]
    assert errors == [(kind, "bad is down") for kind in ("BackedOff", "BackedOff", "Finished", "Resumed")]


async def test_only_a_blocked_or_failed_run_is_resumed(play):
    engine = await play(lambda ctx: ctx.signal("go"))
    assert (await refusal(engine.resume("r"))).code == "conflict"
    await engine.signal("r", "go")
    assert (await refusal(engine.resume("r"))).code == "finished"


async def test_a_failure_that_the_code_got_over_does_not_bar_a_resume(play):
    async def run(ctx):
        with contextlib.suppress(ConnectionError):
            await do(ctx, "optional")
        await do(ctx, "main")
        if "code" in broken:
            raise KeyError("a slip in `run`")
        return "finished"

    broken.update(["optional", "code"])
    engine = await play(run)
    assert (await failure(engine)).type == "KeyError"
    broken.clear()
    await engine.resume("r")
    assert await engine.result("r") == "finished"
    assert done == ["optional", "main"]


async def test_children_all_go_on_wherever_they_lie_and_none_without_its_parent(play):
    async def ask(ctx):
        async with ctx.lock(ctx.id):
            return (await ctx.request(f"{ctx.id}/get", reply=f"{ctx.id}/is", timeout=ctx.input)).text

    ids = [f"child-{n}" for n in range(12)]

    async def run(ctx):
        return await asyncio.gather(*(ctx.child("Ask", 60 if n < 6 else 3600, id=id) for n, id in enumerate(ids)))

    engine = await play(run, others=[flow(ask, "Ask")])
    assert all(any(map(node.store.shards.holds, ids[:6])) for node in engine.runtimes)
    assert (await failure(engine)).type == "WaitTimeout"
    for id in ids:
        expected = {"failed": "conflict", "cancelled": "finished"}[await status(engine, id)]
        assert (await refusal(engine.resume(id))).code == expected
    engine.broker.on("{id}/get")(lambda asked: engine.broker.publish(f"{asked.params['id']}/is", asked.params["id"]))
    await mend(engine)
    assert await engine.result("r") == ids


async def test_a_run_that_continued_as_new_is_resumed_with_the_messages_that_it_inherited(play):
    async def run(ctx):
        if ctx.input:
            await do(ctx, "bad", held)
        async with ctx.subscribe("meter") as inbox:
            if not ctx.input:
                await ctx.signal("again")
                ctx.continue_as_new(True)
            return [(await inbox.next()).text for _ in range(3)]

    broken.add("bad")
    engine = await play(run)
    await engine.publish("meter", "1")
    await engine.signal("r", "again")
    await engine.publish("meter", "2")
    await release(engine, "bad")
    await mend(engine)
    await engine.publish("meter", "3")
    assert await engine.result("r") == ["1", "2", "3"]


async def test_a_step_that_its_timeout_cancelled_runs_again_with_the_whole_timeout(play):
    async def run(ctx):
        async with asyncio.timeout(60):
            return await do(ctx, "slow", held)

    engine = await play(run)
    await engine.skip("2m")
    await mend(engine)
    await engine.skip("59s")
    await release(engine, "slow")
    assert await engine.result("r") == "slow"


async def test_all_requests_that_timed_out_side_by_side_are_sent_again(play):
    async def run(ctx):
        asked = [ctx.request(f"{n}/get", reply=f"{n}/is", timeout=n) for n in (5, 10)]
        replies = await asyncio.gather(*asked, return_exceptions=True)
        if late := [reply for reply in replies if isinstance(reply, WaitTimeout)]:
            raise late[0]
        return [reply.text for reply in replies]

    engine = await play(run)
    await failure(engine)
    engine.broker.on("{n}/get")(lambda asked: engine.broker.publish(f"{asked.params['n']}/is", "on"))
    await mend(engine)
    assert await engine.result("r") == ["on", "on"]
