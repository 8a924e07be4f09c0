import asyncio
import contextlib

import pytest

from mqttflow import Retry, UsageError
from tests.runtime.effects import blocked, broken, done, failure, flow, status


def add_one(txn):
    record = txn.tables.Counter.get("n") or {"id": "n", "n": 0}
    txn.tables.Counter.put({**record, "n": record["n"] + 1})
    return record["n"]


async def test_atomics_are_serializable_and_count_once_across_a_crash(serve):
    async def run(ctx):
        return [await ctx.atomic("add", add_one) for _ in range(3)]

    engine = await serve(flow(run))
    handles = await asyncio.gather(*(engine.start("Flow") for _ in range(30)))
    await engine.crash()
    assert sorted([n for handle in handles for n in await handle.result()]) == list(range(90))
    assert engine.tables.Counter.get("n")["n"] == 90


@pytest.mark.parametrize("error", [ValueError, SystemExit, asyncio.CancelledError])
async def test_a_body_that_raises_wrote_nothing_and_is_not_retried(play, error):
    def body(txn):
        done.append(add_one(txn))
        raise error

    engine = await play(flow(lambda ctx: ctx.atomic("a", body), retry=Retry(3)))
    assert (await failure(engine)).type == error.__name__
    assert engine.tables.Counter.get("n") is None and done == [0]


async def test_a_transaction_sees_its_own_writes(play):
    def body(txn, last):
        table = txn.tables.T
        for id in ("a1", "a2", "a3", "b1"):
            table.put({"id": id})
        table.delete("a1")
        table.patch("a2", {"v": last})
        return table.scan(prefix="a", limit=1), table.get("a1"), table.put({"made": True})

    engine = await play(lambda ctx: ctx.atomic("a", body, 7))
    scanned, deleted, made = await engine.result("r")
    assert scanned == [{"id": "a2", "v": 7}] and deleted is None
    assert engine.tables.T.get(made) == {"id": made, "made": True}


async def test_steps_read_what_the_host_has_written(serve):
    engine = await serve(flow(lambda ctx: ctx.step("read", lambda memo: memo.tables.Counter.get("n"))))
    assert await engine.transaction(add_one) == 0
    assert await (await engine.start("Flow")).result() == {"id": "n", "n": 1}


async def test_a_transaction_is_of_no_use_after_its_body(serve):
    kept = []
    engine = await serve()
    await engine.transaction(kept.append)
    with pytest.raises(UsageError, match="has ended"):
        add_one(kept[0])


async def test_a_body_that_spins_and_swallows_everything_is_blocked_and_wrote_nothing(serve):
    def body(txn):
        add_one(txn)
        with contextlib.suppress(BaseException):
            while "spin" in broken:
                pass

    broken.add("spin")
    engine = await serve(flow(lambda ctx: ctx.atomic("a", body)))
    engine.runtime.core.runner.watchdog.seconds = 0.05
    await engine.start("Flow", id="r")
    assert (await blocked(engine)).type == "Stalled" and engine.tables.Counter.get("n") is None
    engine.runtime.core.runner.watchdog.seconds = 2
    broken.clear()
    await engine.resume("r")
    assert await status(engine) == "completed" and engine.tables.Counter.get("n")["n"] == 1
