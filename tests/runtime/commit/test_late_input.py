"""Input that is known to be late waits for the timers before it, and is neither lost nor read twice for that."""

import asyncio
import random
from contextlib import suppress
from datetime import timedelta

import pytest

from mqttflow import RunFailed, Trigger, WaitTimeout
from mqttflow.runtime.model.records import Caller
from tests.runtime.effects import do, done, flow

from .behind_a_broker import site  # noqa: F401

# ruff: noqa: F811


def three_answers(by_signal):
    async def run(ctx):
        async with ctx.subscribe("answer") as inbox:

            async def answer(timeout):
                with suppress(WaitTimeout):
                    return await ctx.signal("answer", timeout) if by_signal else (await inbox.next(timeout)).text

            return [await answer("5s"), await answer("1h"), await answer("1h")]

    return flow(run)


def send_answer(engine, by_signal, text, waited, client=None):
    caller = Caller(client or text)
    if by_signal:
        engine.service.command("workflows/r/signal/answer", f'"{text}"'.encode(), caller, None, waited=waited)
    else:
        engine.service.message("answer", text.encode(), caller, None, waited=waited)


@pytest.mark.parametrize("by_signal", [False, True])
@pytest.mark.parametrize(
    ("sent", "result"),
    [
        ({"late": 53, "in time": 58}, ["in time", "late", None]),
        ({"late": 53}, [None, "late", None]),
        ({"too late": 1, "late": 53, "late too": 53}, [None, "late", "late too"]),
    ],
)
async def test_input_counts_in_the_order_of_its_arrival_whichever_client_is_read_first(site, by_signal, sent, result):
    async def run(ctx):
        began = ctx.now()
        async with ctx.subscribe("answer") as inbox:

            async def answer(seconds):
                left = began + timedelta(seconds=seconds) - ctx.now()
                return await ctx.signal("answer", left) if by_signal else (await inbox.next(left)).text

            waits = [asyncio.ensure_future(answer(seconds)) for seconds in (5, 10, 15)]
            got = await asyncio.gather(*waits, return_exceptions=True)
        return [None if isinstance(each, WaitTimeout) else each for each in got]

    engine = await site(flow(run))
    await engine.skip("1m")
    for text, waited in sent.items():
        send_answer(engine, by_signal, text, waited)
    await engine.settle()
    engine.backlog.flush()
    assert await engine.result("r") == result


@pytest.mark.parametrize("by_signal", [False, True])
@pytest.mark.parametrize(("sender", "result"), [("a", [None, "1", "2"]), ("b", ["2", "1", None])])
async def test_input_of_unknown_age_overtakes_only_another_senders_late_input(site, by_signal, sender, result):
    engine = await site(three_answers(by_signal))
    await engine.skip("1m")
    send_answer(engine, by_signal, "1", 1, "a")
    await engine.settle()
    await engine.restart()
    send_answer(engine, by_signal, "2", None, sender)
    engine.backlog.flush()
    await engine.skip("2h")
    assert await engine.result("r") == result


async def test_a_retained_message_is_not_held_behind_a_late_one_that_came_the_same_way(site):
    async def run(ctx):
        async with ctx.subscribe("door") as inbox:
            door = asyncio.ensure_future(inbox.next("5s"))
            await ctx.signal("look")
            state = await ctx.message("state", retained=True)
            return state.text, door.done()

    engine = await site(flow(run))
    await engine.publish("state", "open", retain=True)
    await engine.skip("1m")
    engine.service.message("door", b"closed", Caller("test-device", via="mqtt"), None, waited=1)
    engine.service.command("workflows/r/signal/look", b"1", Caller("operator"), None)
    await engine.settle()
    engine.backlog.flush()
    assert list(await engine.result("r")) == ["open", False]


@pytest.mark.parametrize("force", [False, True])
async def test_a_late_signal_that_is_held_back_is_reported_when_the_run_ends(site, force):
    engine = await site(flow(lambda ctx: ctx.signal("answer", "5s")))
    await engine.skip("1m")
    send_answer(engine, True, "late", 1)
    await engine.settle()
    await engine.cancel("r", force=force)
    await engine.settle()
    run = (await engine.runtime.store.find_runs({"r"}))["r"]
    assert [(each.name, each.count) for each in run.leftovers] == [("answer", 1)]


@pytest.mark.parametrize("by_signal", [False, True])
@pytest.mark.parametrize("waited", [1.01, 58])
async def test_a_clients_input_keeps_its_order_although_less_is_known_of_the_later(site, by_signal, waited):
    engine = await site(three_answers(by_signal))
    await engine.skip("1m")
    send_answer(engine, by_signal, "1", 1, "a")
    send_answer(engine, by_signal, "2", waited, "a")
    await engine.settle()
    engine.backlog.flush()
    assert await engine.result("r") == [None, "1", "2"]


async def hold_a_late_answer_through_a_pause(engine):
    await engine.skip("1m")
    send_answer(engine, True, "late", 1)
    await engine.pause("r")
    await engine.skip("2m")
    await engine.resume("r")
    engine.backlog.flush()


async def test_late_input_still_loses_after_a_pause(site):
    engine = await site(three_answers(by_signal=True))
    await hold_a_late_answer_through_a_pause(engine)
    assert await engine.result("r") == [None, "late", None]


async def test_late_input_still_loses_to_the_runs_timeout_after_a_pause(site):
    engine = await site(flow(lambda ctx: ctx.signal("answer"), timeout=5))
    await hold_a_late_answer_through_a_pause(engine)
    with pytest.raises(RunFailed, match="more than its timeout"):
        await engine.result("r")


async def send_out_of_order(engine, by_signal, seed):
    """Three clients send six answers, of which some came before a deadline at 5 s, and some have no known time."""
    rng, texts = random.Random(seed), list("123456")
    await engine.skip("1m")
    for text in texts:
        send_answer(engine, by_signal, text, rng.choice([None, 1, 20, 40, 58]), rng.choice("abc"))
    await engine.settle()
    return texts


@pytest.mark.parametrize("seed", range(12))
async def test_each_message_of_a_trigger_is_read_once_by_this_run_or_a_later_one(site, seed):
    async def run(ctx):
        if ctx.input:
            return await do(ctx, ctx.input.text)
        with suppress(WaitTimeout):
            await ctx.signal("never", "5s")
        for _ in range(1 + seed % 5):
            await do(ctx, (await ctx.signal("message")).text)
        return None

    engine = await site(flow(run, triggers=[Trigger("answer", id="r", if_running="signal")]))
    sent = await send_out_of_order(engine, False, seed)
    engine.backlog.flush()
    await engine.skip("1m")
    assert done == sent


async def test_a_triggers_message_is_not_kept_behind_a_timer_that_came_only_before_an_earlier_one(site):
    async def run(ctx):
        second = asyncio.ensure_future(ctx.signal("message", "30s"))
        with suppress(WaitTimeout):
            await ctx.signal("never", "5s")
        return (await second).text, (await ctx.signal("message")).text

    engine = await site(flow(run, triggers=[Trigger("answer", id="r", if_running="signal")]))
    await engine.skip("1m")
    send_answer(engine, False, "at 59 s", 1)
    send_answer(engine, False, "at 20 s", 40)
    await engine.settle()
    engine.backlog.flush()
    assert await engine.result("r") == ("at 59 s", "at 20 s")


def reader(version, by_signal, counts):
    """It reads so many answers after its deadline, and continues as new for each further count."""

    async def run(ctx):
        count, *later = ctx.input or counts
        async with ctx.subscribe("answer") as inbox:
            await ctx.step(version, str)
            with suppress(WaitTimeout):
                await ctx.signal("never", "5s")
            for _ in range(count):
                await do(ctx, await ctx.signal("answer") if by_signal else (await inbox.next()).text)
            if later:
                ctx.continue_as_new(later)
            await ctx.signal("end")

    return flow(run, on_mismatch="restart")


@pytest.mark.parametrize("by_signal", [False, True])
@pytest.mark.parametrize(("pauses", "counts"), [(False, [2]), (True, [2]), (False, [1, 2])])
@pytest.mark.parametrize("seed", range(4))
async def test_each_restart_gives_the_run_the_input_that_was_overtaken_and_not_what_it_has_read(
    site, by_signal, pauses, counts, seed
):
    engine = await site(reader("first", by_signal, counts))
    sent = await send_out_of_order(engine, by_signal, seed)
    if pauses:
        await engine.pause("r")
    send_answer(engine, by_signal, "7", None)
    await engine.settle()
    if pauses:
        await engine.resume("r")
    engine.backlog.flush()
    await engine.skip("1m")
    for version in ("second", "third", "fourth"):
        await engine.restart([reader(version, by_signal, [2])])
        await engine.skip("1m")
    assert sorted(done) == [*sent, "7"]


@pytest.mark.parametrize("by_signal", [False, True])
async def test_a_restart_gives_the_run_late_input_that_other_late_input_has_overtaken(site, by_signal):
    engine = await site(reader("first", by_signal, [1]))
    await engine.skip("1m")
    send_answer(engine, by_signal, "at 59 s", 1)
    send_answer(engine, by_signal, "at 20 s", 40)
    await engine.settle()
    engine.backlog.flush()
    await engine.skip("1m")
    await engine.restart([reader("second", by_signal, [1])])
    await engine.skip("1m")
    assert done == ["at 20 s", "at 59 s"]
