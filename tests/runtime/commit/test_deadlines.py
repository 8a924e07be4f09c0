"""Input that came before a deadline wins over the timeout, however late the engine gets to it."""

import asyncio
from contextlib import suppress
from datetime import timedelta

import pytest

from mqttflow import WaitTimeout, Workflow, on_signal
from mqttflow.runtime.commit import deadlines, dispatch
from mqttflow.runtime.features import timers
from mqttflow.runtime.model.records import Caller
from mqttflow.runtime.model.rows import Held
from mqttflow.testing import TestEngine
from tests.runtime.effects import do, done, flow, status
from tests.support.polling import until


class Backlog:
    """A broker that holds what devices have sent until the test lets it through."""

    def __init__(self):
        self.engine = None
        self.waiting = []
        self.drains = []
        self.is_open = True

    def drain(self, done):
        self.drains.append(done)
        if self.is_open:
            self.flush()

    def send(self, topic, payload=b"null"):
        self.waiting.append((topic, payload))

    def flush(self):
        service, self.is_open = self.engine.service, True
        while self.waiting:
            topic, payload = self.waiting.pop(0)
            (service.command if service.owns(topic) else service.message)(topic, payload, Caller("device"), None)
        while self.drains:
            self.drains.pop(0)()


class BehindABroker(TestEngine):
    def __init__(self, *args, **settings):
        super().__init__(*args, **settings)
        self.backlog = Backlog()

    def _make_runtime(self, *parts):
        runtime = super()._make_runtime(*parts)
        self.backlog.engine, self.backlog.drains = self, []
        runtime.add_source(self.backlog)
        return runtime


@pytest.fixture
async def site(cached_runs, monkeypatch):
    monkeypatch.setattr(deadlines, "PATIENCE_SECONDS", 0.05)
    engines = []

    async def site(*workflows):
        engines.append(await BehindABroker(workflows, cached_runs=cached_runs).__aenter__())
        await engines[-1].start(workflows[0], id="r")
        await engines[-1].settle()
        engines[-1].backlog.is_open = False
        return engines[-1]

    yield site
    for engine in engines:
        await engine.__aexit__()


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


def send_answer(engine, by_signal, text, waited):
    if by_signal:
        engine.service.command("workflows/r/signal/answer", f'"{text}"'.encode(), Caller(text), None, waited=waited)
    else:
        engine.service.message("answer", text.encode(), Caller(text), None, waited=waited)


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
    async def run(ctx):
        async with ctx.subscribe("answer") as inbox:

            async def answer(timeout):
                with suppress(WaitTimeout):
                    return await ctx.signal("answer", timeout) if by_signal else (await inbox.next(timeout)).text

            return [await answer("5s"), await answer("1h"), await answer("1h")]

    def send(client, text, waited):
        if by_signal:
            engine.service.command("workflows/r/signal/answer", b'"%b"' % text, Caller(client), None, waited=waited)
        else:
            engine.service.message("answer", text, Caller(client), None, waited=waited)

    engine = await site(flow(run))
    await engine.skip("1m")
    send("a", b"1", waited=1)
    await engine.settle()
    await engine.restart()
    send(sender, b"2", waited=None)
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
