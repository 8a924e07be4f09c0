"""Work that must not grow faster than the job. It is counted here; benchmarks/growth.py times it."""

import asyncio

import pytest

from mqttflow.runtime.cluster import screening_relay
from mqttflow.runtime.commit import dispatch
from mqttflow.runtime.commit.participant import OnCommit
from mqttflow.runtime.features.devices import screening
from mqttflow.runtime.model.messages import Signal
from mqttflow.runtime.model.records import Caller
from mqttflow.runtime.runs import replays
from mqttflow.runtime.values.payloads import Format, Payload
from mqttflow.testing import TestEngine
from tests.runtime.effects import do, done, flow


def batches_of(engine):
    batches = []
    for runtime in engine.runtimes:
        runtime.join(OnCommit(batches.append))
    return batches


def stored_for_leader(engine, batches):
    [held] = [runtime.store.shards.held for runtime in engine.runtimes if runtime.store.shards.leads]
    return [each.message for batch in batches for each in batch.stored_messages if each.shard in held]


async def start_all(engine, count):
    await asyncio.gather(*(engine.start("Flow", id=f"r{n}") for n in range(count)))
    await engine.settle()


async def publish_all(engine, topic, payloads):
    for payload in payloads:
        engine.broker.publish(topic, payload)
    await engine.settle()


async def test_a_message_that_no_where_wants_is_not_written_however_many_listen(serve, monkeypatch):
    async def run(ctx):
        async with ctx.subscribe("meter", where=lambda message: message.text == "high") as inbox:
            async for _ in inbox:
                await ctx.publish("alarm")

    monkeypatch.setattr(dispatch, "CASCADE_MESSAGES", 4)
    monkeypatch.setattr(dispatch, "BATCH_CASCADE_MESSAGES", 30)
    engine = await serve(flow(run))
    await start_all(engine, 20)
    batches = batches_of(engine)
    await publish_all(engine, "meter", ["unwanted"] * 5)
    assert not any(batch.changes for batch in batches)
    assert not any(b"unwanted" in message for message in stored_for_leader(engine, batches))

    await publish_all(engine, "meter", ["high", *["unwanted"] * 5, "high"])
    stored = stored_for_leader(engine, batches)
    assert stored and not any(b"unwanted" in message for message in stored)
    assert len(engine.broker.published("alarm")) == 40


async def threshold(ctx):
    """Takes the readings above a limit, which a signal lowers and each reading that it takes raises."""
    limit, taken = 100, []

    async def follow():
        nonlocal limit
        while True:
            limit = await ctx.signal("limit")

    following = asyncio.create_task(follow())
    async with ctx.subscribe("meter", where=lambda message: message.json > limit) as inbox:
        while limit != 999:
            taken.append(limit := (await inbox.next()).json)
    following.cancel()
    return taken


@pytest.mark.parametrize("most_calls", [10, 100_000])
async def test_screening_writes_no_unwanted_message_for_any_node_and_drops_no_wanted_one(
    serve, monkeypatch, most_calls
):
    monkeypatch.setattr(screening, "CROWD", 4)
    monkeypatch.setattr(screening, "MOST_CALLS", most_calls)
    monkeypatch.setattr(screening_relay, "PATIENCE_SECONDS", 30)
    engine = await serve(flow(threshold))
    await start_all(engine, 8)
    batches = batches_of(engine)
    await publish_all(engine, "meter", range(6))
    assert not any(batch.changes or batch.stored_messages for batch in batches)

    leader = engine.runtimes[0]
    engine.broker.publish("meter", 50)
    for n in range(0, 8, 2):
        leader.submit(Signal(f"r{n}", Caller(), None, None, "limit", Payload(Format.JSON, b"10")))
    await publish_all(engine, "meter", [5, 20, 200, 150, 999])
    assert [await engine.result(f"r{n}") for n in range(8)] == [[20, 200, 999], [200, 999]] * 4


async def test_a_run_with_a_long_history_and_a_where_is_not_evicted(monkeypatch):
    async def run(ctx):
        for n in range(ctx.input or 0):
            await do(ctx, str(n))
        async with ctx.subscribe("meter", where=lambda message: False) as inbox:
            await inbox.next()

    monkeypatch.setattr(replays, "AT_ONCE_SECONDS", 0)
    monkeypatch.setattr("mqttflow.runtime.execution.runner.REPLAY_SLICE_SECONDS", 0)
    async with TestEngine([flow(run)], cached_runs=1) as engine:
        await engine.start("Flow", 110)
        await engine.settle()
        await start_all(engine, 3)
        batches = batches_of(engine)
        await engine.publish("meter", "unwanted")
        assert not any(batch.changes for batch in batches)


async def test_runs_that_keep_waking_are_not_replayed_and_leave_memory_once_they_are_quiet():
    async def run(ctx):
        done.append(ctx.id)
        while True:
            await ctx.signal("reading")

    async def wake_in_turn(rounds):
        done.clear()
        for n in range(4 * rounds):
            await engine.signal(f"r{n % 4}", "reading")

    async with TestEngine([flow(run)], cached_runs=3) as engine:
        await start_all(engine, 4)
        await wake_in_turn(25)
        await wake_in_turn(25)
        assert not done
        await engine.skip("1m")
        assert len(engine.runtime.core.runs) == 3
