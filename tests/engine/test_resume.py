import asyncio
import contextlib

from mqttflow import Retry

from .effects import blocked, broken, do, done, failure, flow, held, held_thread, refusal, release, state, status, work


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


Child = flow(two_steps, "Child", retention="1h")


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


async def test_a_parent_whose_other_child_was_cancelled_is_not_resumed(play):
    idle = flow(lambda ctx: ctx.signal("never"), "Idle")
    broken.add("b")
    engine = await play(lambda ctx: asyncio.gather(ctx.child(Child), ctx.child(idle, id="i")), others=[Child, idle])
    assert "i was cancelled" in (await refusal(engine.resume("r"))).message


async def test_only_a_blocked_or_failed_run_is_resumed(play):
    engine = await play(lambda ctx: ctx.signal("go"))
    assert (await refusal(engine.resume("r"))).code == "conflict"
    await engine.signal("r", "go")
    assert (await refusal(engine.resume("r"))).code == "finished"


async def test_what_happens_while_a_run_is_blocked_is_kept_in_order(play):
    async def run(ctx):
        results = await asyncio.gather(ctx.child("Slow", id="c"), ctx.signal("n"), ctx.signal("n"))
        return results, await ctx.race(late=ctx.sleep("1h"), signal=ctx.signal("n"))

    slow = flow(lambda ctx: ctx.signal("go"), "Slow")
    engine = await play(run, others=[slow])
    await engine.restart([slow])
    await engine.signal("r", "n", 1)
    assert (await blocked(engine)).type == "WorkflowMissing"
    await engine.signal("r", "n", 2)
    await engine.signal("c", "go", "child")
    await engine.skip("30m")
    await engine.signal("r", "n", 3)
    await engine.resume("r")
    await blocked(engine)
    await engine.restart([slow, flow(run)], down="30d")
    await engine.resume("r")
    assert await engine.result("r") == (["child", 1, 2], ("signal", 3))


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
