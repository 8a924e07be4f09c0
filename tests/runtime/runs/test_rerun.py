import asyncio
import contextlib

import pytest

from mqttflow import Trigger, WaitTimeout, Workflow, on_query, on_update
from mqttflow.runtime.model.messages import Job
from mqttflow.runtime.model.records import Caller, LockRequest, Subscription
from mqttflow.runtime.model.reruns import EarlierHistory
from mqttflow.testing import TestEngine
from tests.runtime.effects import (
    blocked,
    broken,
    do,
    done,
    failure,
    flow,
    held,
    refusal,
    release,
    rerun,
    state,
    status,
    work,
)


async def keyed(what, memo):
    done.append(what)
    return memo.idempotency_key


async def test_earlier_steps_are_kept_and_later_ones_run_again_with_new_keys(play):
    async def run(ctx):
        token = ctx.uuid()
        keys = [await do(ctx, name, keyed) for name in "ab"]
        await ctx.publish("lamp", "on")
        return token, *keys, (await do(ctx, "c", keyed)), await ctx.signal("go"), ctx.uuid()

    engine = await play(run)
    await engine.signal("r", "go", bytes(100_000))
    first = await engine.result("r")
    plan = await rerun(engine, "b", dry_run=True, key="k")
    assert (plan.kept, plan.counts, plan.signals, plan.needs_force) == (1, {"step": 2, "publish": 1}, 1, [])
    assert [each.step for each in plan.again] == ["b", "ctx.publish", "c"] and done == [*"abc"]
    assert await rerun(engine, "b", key="k") == plan
    await engine.restart()
    assert await rerun(engine, "b", key="k") is None
    second = await engine.result("r")
    await rerun(engine, "c")
    third = await engine.result("r")
    await rerun(engine, None)
    fourth = await engine.result("r")
    assert done == [*"abc", *"bc", *"c", *"abc"] and len(engine.broker.published()) == 3

    def same(one, other):
        return [ours == theirs for ours, theirs in zip(one, other, strict=True)]

    assert same(first, second) == [True, True, False, False, True, False]
    assert same(second, third) == [True, True, True, False, True, False]
    assert same(third, fourth) == [False, False, False, False, True, False]


@pytest.mark.one_node
async def test_a_step_that_is_unknown_or_ambiguous_is_refused(play):
    async def run(ctx):
        for n in range(3):
            await ctx.step("poll", work, n)

    engine = await play(run)
    assert "no step 'pol'; it has 'poll'" in (await refusal(engine.rerun("r", "pol"))).message
    assert "invocations 1 to 3" in (await refusal(engine.rerun("r", "poll"))).message
    assert (await refusal(engine.rerun("r", None, invocation=1))).code == "bad_payload"
    assert (await refusal(engine.rerun("r", 5))).code == "bad_payload"
    await rerun(engine, "poll", invocation=2)
    assert done == [0, 1, 2, 1, 2]


@pytest.mark.one_node
async def test_in_a_gather_earlier_successes_are_kept_and_earlier_failures_run_again(play):
    async def run(ctx):
        async with ctx.lock("pump", 2) as lock:
            calls = do(ctx, "slow", held), do(ctx, "bad", held), do(ctx, "wrong"), do(ctx, "last")
            return lock.slot, await asyncio.gather(*calls)

    broken.add("bad")
    engine = await play(run)
    await release(engine, "slow", "bad")
    await failure(engine)
    broken.clear()
    done.clear()
    plan = await rerun(engine, "wrong")
    assert [each.step for each in plan.again] == ["bad", "wrong", "last"]
    assert await engine.result("r") == (0, ["slow", "bad", "wrong", "last"])
    assert sorted(done) == ["bad", "last", "wrong"] and not await engine.runtime.store.rows(LockRequest)


@pytest.mark.parametrize("crashes", [False, True])
async def test_what_is_under_way_stops_before_anything_begins_or_its_lock_is_free(play, crashes):
    async def slow_to_stop(name):
        done.append(name)
        try:
            await held("for ever")
        except asyncio.CancelledError:
            await held(f"{name} stopped")
            raise

    async def child(ctx):
        try:
            await ctx.signal("never")
        finally:
            await ctx.signal("cleaned up")

    async def other(ctx):
        async with ctx.lock("pump"):
            await do(ctx, "other")

    async def run(ctx):
        await do(ctx, "first")
        async with ctx.lock("pump"):
            await asyncio.gather(do(ctx, "pump", slow_to_stop), ctx.child("Child"))

    engine = await play(run, others=[flow(child, "Child"), flow(other, "Other")])
    await engine.start("Other")
    old_child = (await engine.steps("r"))[-1].target
    assert (await rerun(engine, "first")).stops == 2
    assert done == ["first", "pump"] and (await state(engine)).waiting_for[0].kind == "stop"
    await (engine.crash() if crashes else release(engine, "pump stopped"))
    assert await status(engine) == "waiting" and done[-1] == "other"
    await engine.signal(old_child, "cleaned up")
    assert await status(engine, old_child) == "cancelled" and done[-2:] == ["first", "pump"]
    assert (await engine.steps("r"))[-1].target != old_child
    await release(engine, "pump stopped")


async def test_a_lock_that_the_code_holds_there_is_taken_again_first(play):
    async def run(ctx):
        async with ctx.lock("pump") as lock:
            await do(ctx, "a")
            await do(ctx, "b")
            await ctx.signal("go")
            return lock.token

    engine = await play(run)
    await engine.signal("r", "go")
    token = await engine.result("r")
    await engine.start("Flow", id="other")
    await engine.settle()
    await rerun(engine, "b")
    assert (await state(engine)).waiting_for[0].kind == "lock" and done == [*"abab"]
    await engine.signal("other", "go")
    await engine.result("r")
    await rerun(engine, "a")
    assert await engine.result("r") > token and done == [*"ababbab"]


@pytest.mark.one_node
async def test_a_lock_whose_block_ends_just_before_the_step_is_not_asked_for(play, caplog):
    async def run(ctx):
        async with ctx.lock("pump"):
            await ctx.signal("go")
        ctx.log.warning("pumped")
        await do(ctx, "report")

    engine = await play(run)
    await engine.signal("r", "go")
    await engine.start("Flow", id="holder")
    await engine.settle()
    await rerun(engine, "report")
    assert await status(engine) == "completed" and done == ["report"] * 2
    assert caplog.messages.count("run r: pumped") == 2


async def test_a_cancel_of_a_rerun_that_waits_repeats_nothing_and_cleans_up(play):
    async def run(ctx):
        async with ctx.lock("pump"):
            try:
                await do(ctx, "check")
                if ctx.id == "r":
                    await asyncio.gather(ctx.publish("valve", "open"), do(ctx, "pump"), ctx.child("Child"))
                await ctx.signal("go")
            finally:
                await ctx.publish("valve", "shut")

    engine = await play(run, others=[flow(lambda ctx: do(ctx, "child"), "Child")])
    await engine.signal("r", "go")
    await engine.start("Flow", id="holder")
    await engine.settle()
    await rerun(engine, "ctx.publish", invocation=1)
    await engine.cancel("r")
    await engine.signal("holder", "go")
    assert await status(engine) == "cancelled" and sorted(done) == ["check", "check", "child", "pump"]
    assert [each.text for each in engine.broker.published()] == ["open", "shut", "shut", "shut"]
    assert not await engine.runtime.store.rows(LockRequest) and not await engine.runtime.newest_rejections()


async def test_the_plan_says_that_a_child_past_its_retention_is_started_anew(play):
    async def run(ctx):
        await ctx.child("Child", id="c")
        await ctx.signal("never")

    engine = await play(run, others=[flow(lambda ctx: do(ctx, "charge"), "Child")], retention="1m")
    assert (await rerun(engine, None, dry_run=True)).counts == {}
    await engine.skip(80)
    assert (await rerun(engine, None)).counts == {"child": 1} and done == ["charge"] * 2


@pytest.mark.parametrize("force", [False, True])
async def test_a_child_that_the_code_does_not_join_again_is_paused_and_ends_with_its_parent(play, force):
    async def run(ctx):
        await do(ctx, "choose")
        await ctx.child("Child", id=f"c{ctx.attempt}")

    engine = await play(run, others=[flow(lambda ctx: ctx.signal("go"), "Child")])
    await rerun(engine, "choose")
    await engine.pause("r")
    assert await status(engine, "c1") == "paused"
    await engine.resume("r")
    assert await status(engine, "c1") == "waiting"
    await (engine.cancel("r", force=True) if force else engine.signal("c2", "go"))
    assert await status(engine, "c1") == "cancelled"


async def test_keyed_steps_keep_their_results_and_children_with_their_own_id_are_joined(play):
    async def spend(what, memo):
        memo.cost(usd=1)
        return await work(what)

    async def child(ctx):
        await do(ctx, ctx.input, spend)
        await ctx.signal("go") if ctx.input != "done" else None

    async def run(ctx):
        early = asyncio.ensure_future(ctx.child("Child", "early"))
        await asyncio.sleep(0)
        await do(ctx, "a")
        await do(ctx, "charge", key="order-1")
        await ctx.child("Child", "done", id="done")
        await asyncio.gather(early, ctx.child("Child", "open", id="open"))

    engine = await play(run, others=[flow(child, "Child")])
    early = (await engine.steps("r"))[0].target
    done.clear()
    plan = await rerun(engine, "a")
    assert [each.effect for each in plan.again] == ["joined", "repeated", "reused", "joined", "joined"]
    for id in (early, "open"):
        await engine.signal(id, "go")
    await engine.result("r")
    assert done == ["a"] and (await state(engine)).cost == {"usd": 3}


async def test_a_run_that_waits_for_its_old_work_has_no_state_and_a_cancel_reaches_the_child_that_it_kept(play):
    class Parent(Workflow):
        @on_query("ready")
        def ready(self):
            return True

        async def run(self, ctx):
            await asyncio.gather(ctx.child("Kept", id="kept"), ctx.child("Slow"))

    async def kept(ctx):
        await ctx.signal("never")

    async def slow(ctx):
        try:
            await ctx.signal("never")
        finally:
            await ctx.sleep(60)

    engine = await play(Parent, others=[flow(kept, "Kept"), flow(slow, "Slow")])
    await rerun(engine, "Slow")
    assert "has no state yet" in (await refusal(engine.query("r", "ready"))).message
    await engine.cancel("r")
    await engine.skip(121)
    assert (await status(engine), await status(engine, "kept")) == ("cancelled", "cancelled")


@pytest.mark.one_node
async def test_repeating_an_atomic_or_a_run_that_may_have_compensated_needs_force(play):
    def count(txn):
        done.append("count")

    async def run(ctx):
        await ctx.atomic("count", count)
        await do(ctx, "reserve")
        try:
            await do(ctx, "charge")
        except ConnectionError:
            await do(ctx, "release")
            raise

    broken.add("charge")
    engine = await play(run)
    assert "went on to 'release' after 'charge' failed" in (await refusal(engine.rerun("r", "charge"))).message
    assert len((await rerun(engine, None, dry_run=True)).needs_force) == 2
    await rerun(engine, "release")
    broken.clear()
    await rerun(engine, "reserve", force=True)
    assert "the atomic 'count'" in (await refusal(engine.rerun("r", None))).message
    assert done == ["count", "reserve", "charge", "release", "release", "reserve", "charge"]


@pytest.mark.one_node
@pytest.mark.parametrize("trouble", ["ValueError", "WaitTimeout"])
async def test_a_clean_up_after_any_exception_needs_force_although_the_run_got_over_it(play, trouble):
    async def undo(ctx, what):
        await do(ctx, what)

    async def run(ctx):
        await do(ctx, "reserve")
        try:
            price = await do(ctx, "quote")
            await ctx.signal("approve", timeout=1) if trouble == "WaitTimeout" else int(price)
        except (ValueError, WaitTimeout):
            await asyncio.gather(undo(ctx, "release"))
            await do(ctx, "apologise")
        await do(ctx, "report")

    engine = await play(run)
    await engine.result("r")
    assert f"'release' while it handled {trouble}" in (await refusal(engine.rerun("r", "quote"))).message
    for step in ("release", "report"):
        assert not (await rerun(engine, step, dry_run=True)).needs_force


def test_an_exception_that_the_host_program_is_handling_needs_no_force():
    async def main():
        async with TestEngine([flow(lambda ctx: do(ctx, "a"))]) as engine:
            await (await engine.start("Flow", id="r")).result()
            return await rerun(engine, None, dry_run=True)

    try:
        raise LookupError
    except LookupError:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            assert not runner.run(main()).needs_force


@pytest.mark.one_node
async def test_it_is_the_way_out_for_a_run_that_no_code_can_replay(play):
    def version(*names):
        async def run(ctx):
            for name in names:
                await do(ctx, name)
            return await ctx.signal("go")

        return flow(run)

    engine = await play(version(*"abc"))
    await engine.restart([version(*"axc")])
    await engine.signal("r", "go", 7)
    assert (await blocked(engine)).type == "ReplayMismatch"
    assert "rerun from an earlier step" in (await refusal(engine.rerun("r", "c"))).message
    await rerun(engine, "b")
    assert await engine.result("r") == 7 and done == [*"abcxc"]


class Basket(Workflow):
    def __init__(self):
        self.items = []

    @on_update("add")
    def add(self, item):
        self.items.append(item)
        return len(self.items)

    @on_query("items")
    def show(self):
        return self.items

    async def run(self, ctx):
        await do(ctx, "open")
        await ctx.signal("close")


async def test_updates_are_applied_again_and_keys_still_act_once(play):
    engine = await play(Basket)
    await engine.update("r", "add", "tea", key="k")
    await engine.signal("r", "spare", key="s")
    assert (await rerun(engine, "open")).updates == 1
    assert await engine.update("r", "add", "tea", key="k") == 1
    await engine.signal("r", "spare", key="s")
    assert await engine.query("r", "items") == ["tea"]
    assert (await rerun(engine, "open", dry_run=True)).signals == 1


@pytest.mark.parametrize("step", [None, "before", "inside"])
async def test_inboxes_get_their_messages_again_but_a_request_gets_no_old_answer(play, step):
    async def run(ctx):
        await do(ctx, "before")
        async with ctx.subscribe("meter") as inbox:
            await do(ctx, "inside")
            answer = await ctx.request("ask", "?", reply="answer")
            return answer.text, [(await inbox.next()).text for _ in range(3)]

    engine = await play(run)
    for topic, text in ("meter", "1"), ("answer", "old"), ("meter", "2"):
        await engine.publish(topic, text)
    for _ in range(2):
        assert (await rerun(engine, step)).messages == 2
    await engine.publish("meter", "3")
    await engine.publish("answer", "new")
    assert await engine.result("r") == ("new", ["1", "2", "3"])
    await engine.settle()
    assert not await engine.runtime.store.rows(Subscription)


@pytest.mark.one_node
async def test_messages_whose_inbox_is_not_opened_again_are_reported(play):
    async def run(ctx):
        if await do(ctx, "check", keyed) and ctx.attempt == 1:
            async with ctx.subscribe("meter"):
                await ctx.signal("never")

    engine = await play(run)
    await engine.publish("meter", "1")
    await rerun(engine, "check")
    *_, result = [event async for event in engine.subscribe("r")]
    assert [(each.name, each.count) for each in result.unread] == [("meter", 1)]


@pytest.mark.parametrize("step", [None, "second"])
async def test_what_continue_as_new_has_carried_over_is_read_again(play, step):
    async def run(ctx):
        if not ctx.input:
            async with ctx.subscribe("meter"):
                await ctx.signal("roll")
                ctx.continue_as_new(True)
        await do(ctx, "second")
        async with ctx.subscribe("meter") as inbox:
            return [await ctx.signal("n") for _ in range(33)], [(await inbox.next()).text for _ in range(3)]

    engine = await play(run)
    await asyncio.gather(*[engine.signal("r", "n", 1) for _ in range(32)])
    await engine.publish("meter", "1")
    await engine.signal("r", "roll")
    await engine.publish("meter", "2")
    await rerun(engine, step)
    await engine.signal("r", "n", 2)
    await engine.publish("meter", "3")
    assert await engine.result("r") == ([1] * 32 + [2], ["1", "2", "3"]) and done == ["second"] * 2


async def test_a_message_that_went_on_to_a_triggers_next_run_is_not_read_twice(serve):
    async def run(ctx):
        await do(ctx, "open", held)
        if "open" in done[1:]:
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(ctx.signal("trigger"), 5)
        return None

    engine = await serve(flow(run, triggers=[Trigger("bell", id="bell", if_running="signal")]))
    for text in "12":
        await engine.publish("bell", text)
    await release(engine, "open")
    assert (await rerun(engine, "open", id="bell~1")).signals == 0
    assert await engine.result("bell~1") is None


async def test_a_child_is_rerun_once_its_parent_has_ended_and_before_that_by_force(play):
    async def child(ctx):
        return await do(ctx, "flash")

    async def run(ctx):
        await asyncio.gather(ctx.child("Child", id="c"), return_exceptions=True)
        await ctx.signal("end")

    broken.add("flash")
    engine = await play(run, others=[flow(child, "Child")])
    assert "its parent r goes on" in (await refusal(engine.rerun("c", "flash"))).message
    await engine.signal("r", "end")
    await engine.result("r")
    broken.clear()
    await rerun(engine, "flash", id="c")
    assert await engine.result("c") == "flash" and await status(engine) == "completed"


@pytest.mark.one_node
async def test_a_restart_gives_the_run_only_what_it_has_not_read(play):
    async def run(ctx):
        return [await ctx.signal("n"), await ctx.signal("go")]

    engine = await play(run)
    for n in (1, 2, 3):
        await engine.signal("r", "n", n)
    await engine.settle()
    [runtime] = [each for each in engine.runtimes if each.store.shards.holds("r")]

    async def restart():
        await runtime.core.reruns.restart(await runtime.core.runs.find("r"), Caller())

    await runtime.ask(Job(restart))
    await engine.signal("r", "go")
    assert await engine.result("r") == [2, None]


async def test_an_old_history_is_whole_although_it_shares_a_commit_with_the_rerun_and_goes_with_retention(serve):
    async def run(ctx):
        await do(ctx, "a")
        await ctx.signal("go")

    engine = await serve(flow(run), retention="1h")
    await asyncio.gather(engine.start("Flow", id="r"), engine.signal("r", "go"), engine.rerun("r", None))
    await engine.result("r")
    store = engine.runtime.store
    [earlier] = await store.rows(EarlierHistory, "r")
    history = await store.history(earlier.old.serial)
    assert len(history.journal) == earlier.old.entries and list(history.checkpoints) == [("a", 1)]
    await engine.skip("62m")
    assert not await store.rows(EarlierHistory) and not (await store.history(earlier.old.serial)).journal
