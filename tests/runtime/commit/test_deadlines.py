"""Input that came before a deadline wins over the timeout, however late the engine gets to it."""

import asyncio
from contextlib import suppress
from datetime import timedelta

import pytest

from mqttflow import WaitTimeout, Workflow, on_signal
from mqttflow.runtime.commit import dispatch
from mqttflow.runtime.execution import runner
from mqttflow.runtime.features import timers
from mqttflow.runtime.model.records import Caller
from mqttflow.runtime.model.rows import Held
from mqttflow.runtime.runs import cache, replays
from tests.runtime.effects import do, done, flow, status
from tests.support.polling import until

from .behind_a_broker import Backlog, BehindABroker, site  # noqa: F401

# ruff: noqa: F811


async def by_timeout(ctx):
    with suppress(WaitTimeout):
        return (await ctx.message("door", where=lambda message: message.text == "closed", timeout="5s")).text
    return "alarm"


async def by_asyncio(ctx):
    with suppress(TimeoutError):
        async with asyncio.timeout(5):
            return (await ctx.message("door", where=lambda message: message.text == "closed")).text
    return "alarm"


async def by_race(ctx):
    closed = ctx.message("door", where=lambda message: message.text == "closed")
    return (await ctx.race(closed=closed, alarm=ctx.sleep_until(ctx.now() + timedelta(seconds=5))))[0]


async def by_deadline(ctx):
    deadline = ctx.now() + timedelta(seconds=5)
    with suppress(WaitTimeout):
        async with ctx.subscribe("door") as inbox:
            while (await inbox.next(deadline - ctx.now())).text != "closed":
                pass
        return "closed"
    return "alarm"


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(("sent", "result"), [([b"ajar", b"closed"], "closed"), ([b"ajar"], "alarm")])
@pytest.mark.parametrize("run", [by_timeout, by_asyncio, by_race, by_deadline])
async def test_a_timeout_waits_for_the_messages_that_the_broker_holds(site, run, sent, result, restart):
    engine = await site(flow(run))
    for payload in sent:
        engine.backlog.send("door", payload)
    await (engine.restart(down="1m") if restart else engine.skip("1m"))
    await until(lambda: engine.runtime.core.deadlines.settled > engine.runtime.core.deadlines.heard)
    assert await status(engine) == "waiting"
    engine.backlog.flush()
    assert await engine.result("r") == result


async def test_a_signal_that_the_broker_holds_wins_over_a_conditions_timeout(site):
    class Gate(Workflow):
        opened = False

        @on_signal("open")
        def open(self):
            self.opened = True

        async def run(self, ctx):
            await ctx.condition(lambda: self.opened, timeout="5s")
            return "opened"

    engine = await site(Gate)
    engine.backlog.send("workflows/r/signal/open")
    await engine.skip("1m")
    engine.backlog.flush()
    assert await engine.result("r") == "opened"


async def test_a_step_that_ends_after_the_deadline_does_not_fire_it(site):
    async def run(ctx):
        async def later():
            await ctx.sleep(1)
            await do(ctx, "work")

        return (await asyncio.gather(by_timeout(ctx), later()))[0]

    engine = await site(flow(run))
    engine.backlog.is_open = True
    await engine.skip(1)
    engine.backlog.is_open = False
    engine.backlog.send("door", b"closed")
    await engine.skip("1m")
    await engine.signal("r", "unrelated")
    assert (done, await status(engine)) == (["work"], "waiting")
    engine.backlog.flush()
    assert await engine.result("r") == "closed"


async def test_a_wait_that_begins_after_its_deadline_still_gets_what_came_before_it(site):
    async def run(ctx):
        deadline = ctx.now() + timedelta(seconds=5)
        async with ctx.subscribe("door") as inbox:
            await ctx.child("Slow", id="slow")
            return (await inbox.next(deadline - ctx.now())).text

    engine = await site(flow(run), flow(lambda ctx: ctx.signal("go"), "Slow"))
    engine.backlog.send("door", b"closed")
    await engine.skip("1m")
    await engine.signal("slow", "go")
    assert await status(engine) == "waiting"
    engine.backlog.flush()
    assert await engine.result("r") == "closed"


async def test_a_late_signal_does_not_time_out_a_message_that_is_still_on_its_way_to_the_run(site, monkeypatch):
    async def run(ctx):
        late = ctx.signal("late", timeout="5s")
        return (await asyncio.gather(by_timeout(ctx), late, return_exceptions=True))[0]

    engine = await site(flow(run))
    await engine.skip("1m")
    monkeypatch.setattr(dispatch, "CASCADE_MESSAGES", 0)  # As for a message that thousands of runs await.
    engine.service.message("door", b"closed", Caller("device"), None, waited=58)
    engine.service.command("workflows/r/signal/late", b"null", Caller("device"), None, waited=1)
    engine.backlog.flush()
    assert await engine.result("r") == "closed"


async def test_while_the_broker_is_away_sleeps_go_on_behind_any_number_of_held_timeouts(site, monkeypatch):
    async def nap(ctx):
        await ctx.sleep("10s")
        await do(ctx, "slept")

    monkeypatch.setattr(timers, "WOKEN_AT_ONCE", 2)
    engine = await site(flow(nap), flow(by_timeout, "Door"))
    for n in range(7):
        await engine.start("Door", id=f"door-{n}")
    await engine.skip("1m")
    await until(lambda: done == ["slept"])
    assert {await status(engine, f"door-{n}") for n in range(7)} == {"waiting"}
    await engine.restart()
    engine.backlog.flush()
    assert {await engine.result(f"door-{n}") for n in range(7)} == {"alarm"}
    assert await engine.runtime.store.rows(Held) == []


@pytest.mark.parametrize(("waited", "result"), [(1, "alarm"), (58, "closed"), (None, "closed")])
async def test_a_message_loses_only_if_it_is_known_to_be_late(site, waited, result):
    engine = await site(flow(by_timeout))
    await engine.skip("1m")
    engine.service.message("door", b"closed", Caller("device"), None, waited=waited)
    await engine.settle()
    assert await status(engine) == ("waiting" if result == "alarm" else "completed")
    engine.backlog.flush()
    assert await engine.result("r") == result


async def test_a_timeout_waits_for_the_port_of_the_runs_own_node_whether_or_not_it_leads(serve):
    engine, port = await serve(flow(lambda ctx: ctx.signal("go", "5s"))), Backlog()
    port.engine = engine
    engine.runtime.add_source(port, on_every_node=True)
    id = next(id for id in "abcdefghijklmnop" if engine.runtime.store.shards.holds(id))
    await engine.start("Flow", id=id)
    await engine.settle()
    port.is_open = False
    port.send(f"workflows/{id}/signal/go", b"1")
    await engine.skip("1m")
    await until(lambda: port.drains)
    port.flush()
    assert await engine.result(id) == 1


@pytest.mark.parametrize("past", [-0.5, timedelta(days=-3)])
async def test_a_deadline_in_the_past_times_out_at_once(play, past):
    async def run(ctx):
        await ctx.sleep(past)
        waits = [
            ctx.signal("never", past),
            ctx.condition(lambda: False, past),
            ctx.message("never", timeout=past),
            ctx.request("ask", reply="never", timeout=past),
        ]
        return [type(each).__name__ for each in await asyncio.gather(*waits, return_exceptions=True)]

    engine = await play(run)
    assert await status(engine) == "completed"
    assert await engine.result("r") == ["WaitTimeout"] * 4


@pytest.mark.parametrize("replays_slowly", [False, True])
async def test_a_message_must_pass_the_where_of_an_inbox_that_an_overdue_timer_opens_just_before_it(
    site, monkeypatch, replays_slowly
):
    async def run(ctx):
        if ctx.input is None:
            async with ctx.subscribe("reading"):
                ctx.continue_as_new("again")
        for n in range(cache.LONG_ENTRIES):
            await ctx.step("turn", abs, n)
        await ctx.sleep(5)
        async with ctx.subscribe("reading", where=lambda message: message.text == "wanted") as inbox:
            return (await inbox.next()).text

    engine = await site(flow(run))
    if replays_slowly:  # A run that has left memory then stores the messages, and is given them later.
        monkeypatch.setattr(replays, "AT_ONCE_SECONDS", -1)
        monkeypatch.setattr(runner, "REPLAY_SLICE_SECONDS", -1)
    engine._time.advance(60 * 10**6)
    for text in (b"unwanted", b"wanted"):
        engine.service.message("reading", text, Caller("device"), None, waited=1)
    assert await engine.result("r") == "wanted"
