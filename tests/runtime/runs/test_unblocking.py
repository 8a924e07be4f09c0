"""A run that the code cannot replay goes on once it can."""

import asyncio

from tests.runtime.effects import blocked, do, done, flow, state


async def test_a_run_that_code_could_not_replay_goes_on_by_itself_with_code_that_can(play):
    async def run(ctx):
        return await do(ctx, "a"), await ctx.signal("go")

    other = flow(lambda ctx: do(ctx, "other"))
    engine = await play(run)
    await engine.restart([other])
    await engine.signal("r", "go", 1)
    was = await state(engine)
    await engine.restart([other])
    assert was.status == "blocked" and await state(engine) == was
    await engine.restart([flow(run)])
    assert await engine.result("r") == ("a", 1)
    await engine.resume("r")  # An operator's, which comes too late and does no harm.
    assert done == ["a"]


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
