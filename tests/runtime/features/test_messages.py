"""A message that a run took is read, carried on, or reported."""

import asyncio
from contextlib import suppress

import pytest

from mqttflow import RunFailed, SetupError, Trigger, WaitTimeout
from mqttflow.runtime.commit import dispatch
from mqttflow.runtime.model.records import Caller, Subscription
from tests.runtime.effects import broken, do, done, failure, flow, held, release, status, work


async def unread(engine, id="r"):
    await engine.settle()
    *_, result = [event async for event in engine.subscribe(id)]
    return [(each.kind, each.name, each.count) for each in result.unread]


async def subscriptions(engine):
    await engine.settle()
    return [each.filter for each in await engine.runtime.store.rows(Subscription)]


def burst(engine, topic, payloads):
    for payload in payloads:
        engine.broker.publish(topic, payload)


async def inside(ctx):
    async with ctx.subscribe("meter/{name}") as inbox:
        for _ in range(7):
            message = await inbox.next()
            await ctx.step("count", work, (message.params["name"], message.json))
        ctx.continue_as_new()


async def just_after(ctx):
    async with ctx.subscribe("meter/{name}") as inbox:
        for _ in range(7):
            message = await inbox.next()
            await ctx.step("count", work, (message.params["name"], message.json))
    ctx.continue_as_new()


async def between_steps(ctx):
    await ctx.step("load", asyncio.sleep, 0)
    async with ctx.subscribe("meter/{name}") as inbox:
        for _ in range(7):
            message = await inbox.next()
            await ctx.step("count", work, (message.params["name"], message.json))
    await ctx.step("save", asyncio.sleep, 0)
    ctx.continue_as_new()


async def in_a_task(ctx):
    counted = []

    async def count():
        async with ctx.subscribe("meter/{name}") as inbox:
            while len(counted) < 7:
                message = await inbox.next()
                counted.append(await ctx.step("count", work, (message.params["name"], message.json)))
            await ctx.signal("never")

    task = asyncio.create_task(count())
    await ctx.condition(lambda: len(counted) == 7 or task.done())
    ctx.continue_as_new()


@pytest.mark.parametrize("room", [dispatch.CASCADE_MESSAGES, 1], ids=["at once", "through the store"])
@pytest.mark.parametrize("run", [inside, just_after, between_steps, in_a_task])
async def test_a_run_that_continues_as_new_reads_every_message_once_and_in_order(play, run, room, monkeypatch):
    monkeypatch.setattr(dispatch, "CASCADE_MESSAGES", room)
    engine = await play(run)
    burst(engine, "meter/a", range(20))
    for n in range(20, 40):
        await asyncio.sleep(0)
        engine.broker.publish("meter/a", n)
    await engine.restart()
    assert done == [("a", n) for n in range(40)]
    assert await subscriptions(engine) == ["meter/+"]
    await engine.cancel("r", force=True)
    assert await subscriptions(engine) == []


async def test_messages_that_came_while_the_run_was_blocked_carry_on_too(play):
    engine = await play(inside)
    await engine.restart([flow(lambda ctx: ctx.step("other", print))])
    burst(engine, "meter/a", range(20))
    assert await status(engine) == "blocked"
    await engine.restart([flow(inside)])
    if await status(engine) == "blocked":
        await engine.resume("r")
    await engine.settle()
    assert done == [("a", n) for n in range(20)]


async def test_the_next_history_gets_them_after_a_wait_through_its_own_where_and_not_its_own_publishes(play):
    async def run(ctx):
        if ctx.input is None:
            async with ctx.subscribe("n"):
                await ctx.signal("go")
                ctx.continue_as_new("next")
        await ctx.sleep("1m")
        await ctx.publish("n", 100)
        async with ctx.subscribe("n", where=lambda message: message.json % 2 == 0) as inbox:
            return [(await inbox.next()).json for _ in range(3)]

    engine = await play(run)
    burst(engine, "n", [0, 1, 2])
    await engine.signal("r", "go")
    burst(engine, "n", ["not JSON", 3])
    await engine.skip("2m")
    await engine.publish("n", 4)
    assert await engine.result("r") == [0, 2, 4]
    assert (await unread(engine), await subscriptions(engine)) == ([], [])


async def test_each_history_gets_the_retained_message_that_it_asks_for(play):
    async def run(ctx):
        await ctx.signal("go")
        async with ctx.subscribe("mode", retained=True) as inbox:
            await do(ctx, (await inbox.next()).text)
            ctx.continue_as_new()

    engine = await play(run)
    await engine.publish("mode", "eco", retain=True)
    for _ in range(2):
        await engine.signal("r", "go")
        await engine.settle()
    assert done == ["eco", "eco"]


async def test_an_old_reply_does_not_answer_the_request_of_the_next_history(play):
    async def run(ctx):
        reply = await ctx.request("ask", ctx.input or 0, reply="answer")
        await do(ctx, reply.text)
        if ctx.input is None:
            ctx.continue_as_new(1)

    engine = await play(run)
    burst(engine, "answer", ["first", "first again"])
    await engine.publish("answer", "second")
    assert done == ["first", "second"]


async def test_messages_for_an_inbox_that_is_never_opened_again_are_bounded_and_reported(play):
    async def run(ctx):
        if ctx.input is None:
            async with ctx.subscribe("chatter"):
                ctx.continue_as_new("next")
        await ctx.signal("first")
        await ctx.signal("second")

    engine = await play(run, max_unread_signals=3)
    for n in range(6):
        await engine.publish("chatter", n)
    assert await subscriptions(engine) == []
    assert [each.code for each in await engine.runtime.newest_rejections()] == ["too_large"]
    await engine.signal("r", "second")
    await engine.signal("r", "first")
    assert await unread(engine) == [("message", "chatter", 3)]


async def test_an_inbox_that_is_closed_before_a_wait_reports_what_it_held(play, caplog):
    async def run(ctx):
        async with ctx.subscribe("door"):
            await ctx.signal("close")
        await ctx.signal("end")

    engine = await play(run)
    burst(engine, "door", "ab")
    await engine.signal("r", "close")
    assert await subscriptions(engine) == []
    assert "run r closed its inbox on door with 2 unread messages" in caplog.messages
    await engine.signal("r", "end")
    assert await unread(engine) == [("message", "door", 2)]


async def test_all_that_closed_inboxes_held_is_logged_before_continue_as_new_forgets_it(play, caplog):
    async def run(ctx):
        for _ in range(ctx.input):
            async with ctx.subscribe("door"):
                await ctx.signal("close")
        if ctx.input:
            await ctx.sleep(1)
            ctx.continue_as_new(0)

    engine = await play(run, 3)
    for payloads in ("a", "bc", "def"):
        burst(engine, "door", payloads)
        await engine.signal("r", "close")
        await engine.settle()
    await engine.skip(1)
    assert await status(engine) == "completed"
    assert caplog.messages == [f"run r closed its inbox on door with {count} unread messages" for count in (1, 5)]


@pytest.mark.parametrize("end", ["complete", "fail", "cancel", "force", "force when blocked"])
async def test_the_result_and_the_log_name_what_a_run_left_unread(play, caplog, end):
    async def run(ctx):
        async with ctx.subscribe("door/+"):
            if await ctx.signal("end") == "fail":
                raise ValueError

    engine = await play(run)
    await engine.signal("r", "approve")
    await engine.publish("door/1")
    if end == "force when blocked":
        await engine.restart([])
    await engine.signal("r", "approve")
    if end in ("complete", "fail"):
        await engine.signal("r", "end", end)
    else:
        await engine.cancel("r", force=end != "cancel")
    assert await unread(engine) == [("signal", "approve", 2), ("message", "door/+", 1)]
    assert "run r ended and left unread: 2 signals 'approve', 1 message on 'door/+'" in caplog.messages


async def test_the_result_names_twenty_kinds_and_counts_the_rest(play):
    engine = await play(lambda ctx: ctx.signal("end"))
    for name in [*map(str, range(25)), "end"]:
        await engine.signal("r", name)
    assert await unread(engine) == [*(("signal", str(n), 1) for n in range(20)), ("signal", None, 5)]


async def light(ctx):
    await do(ctx, f"on for {ctx.input.text}")
    with suppress(WaitTimeout):
        while True:
            await do(ctx, f"still on for {(await ctx.signal('message', timeout='1m')).text}")
    await do(ctx, "off", held)


Light = flow(light, "Light", triggers=[Trigger("motion/{room}", id="light-{room}", if_running="signal")])


async def test_messages_that_come_during_the_last_step_start_the_next_run_in_order(serve):
    engine = await serve(Light, patience=0.05)
    await engine.publish("motion/hall", "a")
    await engine.skip("1m")
    burst(engine, "motion/hall", "bc")
    await engine.crash()
    await release(engine, "off")
    await engine.publish("motion/hall", "d")
    assert done == ["on for a", "off", "on for b", "still on for c", "still on for d"]
    assert await status(engine, "light-hall~2") == "waiting"


async def test_a_late_message_follows_those_that_the_run_leaves_unread(serve):
    async def run(ctx):
        await do(ctx, ctx.input.text)
        await ctx.sleep("1m")

    engine = await serve(flow(run, triggers=[Trigger("t", id="t", if_running="signal")]))
    burst(engine, "t", "ab")
    await engine.settle()
    engine._time.advance(61 * 10**6)  # Not `skip`, which would fire the timer first.
    engine.runtime.receive("t", b"c", Caller(), None, False, (), engine.runtime.arrived_after(0))
    await engine.skip("5m")
    assert done == ["a", "b", "c"]


@pytest.mark.parametrize("force", [False, True])
async def test_a_cancelled_run_leaves_its_messages_to_the_next(serve, force):
    async def run(ctx):
        await do(ctx, ctx.input.text)
        await ctx.signal("never")

    engine = await serve(flow(run, triggers=[Trigger("t", id="t", if_running="signal")]))
    burst(engine, "t", "ab")
    await engine.settle()
    await engine.cancel("t", force=force)
    await engine.settle()
    assert done == ["a", "b"]


async def test_a_resumed_run_does_not_read_the_messages_that_it_left_to_the_next(serve):
    async def run(ctx):
        await ctx.sleep(1)
        await do(ctx, ctx.input.text)
        with suppress(WaitTimeout):
            await do(ctx, f"also {(await ctx.signal('message', timeout=0)).text}")

    engine = await serve(flow(run, triggers=[Trigger("t", id="t", if_running="signal")]))
    broken.add("b")
    burst(engine, "t", "a")
    await engine.skip(1)
    burst(engine, "t", "bc")
    await engine.skip(5)
    with pytest.raises(RunFailed):
        await engine.result("t~2")
    broken.clear()
    await engine.resume("t~2")
    await engine.skip(5)
    assert done == ["a", "b", "c", "b"]


async def test_a_resumed_run_that_continues_as_new_does_not_carry_on_what_it_left_to_the_next(serve):
    async def run(ctx):
        if ctx.input is None:
            await do(ctx, f"also {(await ctx.signal('message')).text}")
            return
        await do(ctx, ctx.input.text)
        if ctx.input.text == "b":
            if "bug" in broken:
                await ctx.sleep(1)
                raise ValueError("a bug in `run`")
            ctx.continue_as_new()

    engine = await serve(flow(run, triggers=[Trigger("t", id="t", if_running="signal")]))
    broken.add("bug")
    for payload in "abc":
        await engine.publish("t", payload)
        await engine.settle()
    await engine.skip(1)
    assert done == ["a", "b", "c"]
    broken.clear()
    await engine.resume("t~2")
    assert (await status(engine, "t~2"), done) == ("waiting", ["a", "b", "c"])


async def test_an_empty_retained_message_is_no_reading(serve):
    async def clear(ctx):
        await ctx.publish("t", b"", retain=True)
        await ctx.publish("t", b"")

    engine = await serve(flow(lambda ctx: do(ctx, "read"), triggers=[Trigger("t")]), flow(clear, "Clear"))
    await engine.publish("t", b"", retain=True)
    await engine.start("Clear")
    await engine.settle()
    assert done == ["read"]


async def test_the_time_inside_where_is_that_of_the_message(play):
    async def run(ctx):
        began = ctx.now()
        return (await ctx.message("t", where=lambda _: (ctx.now() - began).total_seconds() >= 60)).text

    engine = await play(run)
    await engine.publish("t", "early")
    await engine.skip("1m")
    await engine.publish("t", "late")
    assert await engine.result("r") == "late"


async def test_listening_to_the_engines_own_topics_is_an_error(serve, play):
    with pytest.raises(SetupError, match="workflow Flow: nothing under workflows/ reaches"):
        await serve(flow(light, triggers=[Trigger("workflows/+/events/result")]))
    error = await failure(await play(lambda ctx: ctx.message("workflows/#")))
    assert (error.type, "nothing under workflows/" in error.message) == ("UsageError", True)
