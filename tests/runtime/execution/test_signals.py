import asyncio
import contextlib

import pytest

from mqttflow import Rejected, WaitTimeout, Workflow, on_signal
from tests.runtime.effects import broken, do, done, failure, flow, held, refusal, release, status


class Tally(Workflow):
    signals = {"add": int, "slow": None, "stop": None}  # noqa: RUF012

    def __init__(self):
        self.total, self.stopped = 0, False

    @on_signal("add")
    def add(self, amount):
        self.total += 10 // amount

    @on_signal("slow")
    async def slow(self):
        await do(self.ctx, "first", held)
        await asyncio.gather(do(self.ctx, "second"))
        await self.ctx.condition(lambda: False)

    @on_signal("stop")
    def stop(self):
        self.stopped = True

    async def run(self, ctx):
        await ctx.condition(lambda: self.stopped, timeout="1d")
        return self.total


async def test_signals_queue_in_order_before_and_during_the_wait(play):
    async def run(ctx):
        await do(ctx, "busy", held)
        return [await ctx.signal("n") for _ in range(4)]

    engine = await play(run)
    await asyncio.gather(*(engine.signal("r", "n", n) for n in (1, 1, 2)))
    await engine.crash()
    await release(engine, "busy")
    await engine.signal("r", "n", 3)
    assert await engine.result("r") == [1, 1, 2, 3]


async def test_a_signal_in_the_same_commit_as_the_start_is_delivered(serve):
    engine = await serve(flow(lambda ctx: ctx.signal("n")))
    await asyncio.gather(engine.start("Flow", id="r"), engine.signal("r", "n", 5))
    assert await engine.result("r") == 5


async def test_a_wait_that_timed_out_or_was_cancelled_consumes_nothing(play):
    async def run(ctx):
        with contextlib.suppress(WaitTimeout):
            await ctx.signal("n", timeout="1m")
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ctx.signal("n"), 60)
        await ctx.sleep("1h")
        return await ctx.signal("n", timeout=0)

    engine = await play(run)
    await engine.skip("2m")
    await engine.signal("r", "n", "kept")
    assert await engine.result("r") == "kept"


async def test_a_key_acts_once_also_after_the_end(play):
    engine = await play(Tally)
    await asyncio.gather(*(engine.signal("r", "add", 1, key=key) for key in "aab"))
    await engine.restart()
    await engine.signal("r", "add", 1, key="b")
    await engine.signal("r", "stop")
    await engine.signal("r", "add", 1, key="a")
    assert await engine.result("r") == 20
    assert (await refusal(engine.signal("r", "add", 1, key="c"))).code == "finished"


@pytest.mark.parametrize(
    ("id", "name", "value", "code"),
    [("r", "ad", 1, "unknown_signal"), ("r", "add", "x", "invalid_input"), ("Tally", "add", 1, "unknown_run")],
)
async def test_a_bad_signal_is_refused_and_harms_nothing(play, id, name, value, code):
    engine = await play(Tally)
    assert (await refusal(engine.signal(id, name, value))).code == code
    await engine.signal("r", "stop")
    assert await engine.result("r") == 0


async def test_a_condition_times_out(play):
    assert (await failure(await play(Tally))).type == "WaitTimeout"


async def test_a_handler_that_raises_fails_the_run(play):
    engine = await play(Tally)
    await engine.signal("r", "add", 0)
    assert (await failure(engine)).type == "ZeroDivisionError"


async def test_the_end_waits_for_a_handlers_steps_but_not_for_its_waits(play):
    engine = await play(Tally)
    await engine.signal("r", "slow")
    await engine.signal("r", "stop")
    assert (await refusal(engine.signal("r", "add", 1))).code == "finished"
    await engine.crash()
    await release(engine, "first")
    assert await status(engine) == "completed" and done == ["first", "second"]


async def test_a_handler_that_fails_while_the_end_waits_for_it_fails_the_run_and_can_be_resumed(play):
    broken.add("first")
    engine = await play(Tally)
    await engine.signal("r", "slow")
    await engine.signal("r", "stop")
    await release(engine, "first")
    assert (await failure(engine)).type == "ConnectionError"
    broken.clear()
    await engine.resume("r")
    assert await engine.result("r") == 0 and done == ["first", "first", "second"]


async def test_a_signal_after_the_deadline_is_refused_although_the_timer_has_not_fired(play):
    engine = await play(lambda ctx: ctx.signal("approve", timeout="1h"))
    engine.runtime.core.alarms.close()
    engine._time.advance(3_600_000_001)
    assert (await refusal(engine.signal("r", "approve"))).code == "finished"
    assert (await failure(engine)).type == "WaitTimeout"


async def test_a_late_signal_loses_and_its_sender_or_the_run_says_so(play):
    """A node cannot refuse it while input that came in time may still wait at another node."""
    engine = await play(lambda ctx: ctx.signal("approve", timeout="1h"))
    engine._time.advance(3_600_000_001)
    [answer] = await asyncio.gather(engine.signal("r", "approve"), return_exceptions=True)
    await engine.skip("1s")
    assert (await failure(engine)).type == "WaitTimeout"
    run = (await engine.runtime.store.find_runs({"r"}))["r"]
    unread = [(each.name, each.count) for each in run.leftovers or ()]
    assert unread == ([] if isinstance(answer, Rejected) else [("approve", 1)])


async def test_send_signals_another_run_exactly_once(play):
    async def run(ctx):
        await ctx.child(Tally, id="t")

    async def sender(ctx):
        await ctx.send("t", "add", 1)
        await ctx.signal("go")
        await ctx.send("t", "stop")
        try:
            await ctx.send("nobody", "stop")
        except Rejected as rejected:
            return rejected.code

    engine = await play(run, others=[Tally, flow(sender, "Sender")])
    await engine.start("Sender", id="s")
    await engine.settle()
    await engine.crash()
    await engine.signal("s", "go")
    assert await engine.result("s") == "unknown_run" and await engine.result("t") == 10
