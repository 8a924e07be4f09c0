"""Several nodes behave as one engine."""

import asyncio
import itertools
import sys
import time
import traceback

import pytest

from mqttflow import Rejected
from mqttflow.runtime.commit import loop as commit_loop
from mqttflow.runtime.model.records import Caller
from mqttflow.runtime.model.rows import Schedule
from tests.runtime.store.records import commit
from tests.support.polling import until
from tests.support.postgres import sql

from . import app
from .servers import counts


@pytest.fixture
async def three(nodes):
    await nodes.add(3)
    await nodes.balanced()
    return nodes


async def results(nodes, workflow, count, input=None):
    async def one(n):
        await nodes[n % len(nodes)].start(workflow, input, id=f"{workflow.__name__}-{n}")
        return await nodes[(n + 1) % len(nodes)].result(f"{workflow.__name__}-{n}")

    return await asyncio.gather(*map(one, range(count)))


async def test_any_node_answers_for_any_run(three):
    holder, other, third = three
    id = three.id_on(holder)
    await other.start(app.Large, id=id)
    await third.start(app.Large, id=id)
    with pytest.raises(Rejected, match="conflict"):
        await other.start(app.Count, id=id)
    with pytest.raises(Rejected, match="unknown_run"):
        await other.signal(three.id_on(holder, "missing"), "item")
    events = []
    async for event in third.subscribe(id):
        events.append(event)
        if len(events) == 1:
            await other.signal(id, "item", 7)
    assert [event.seq for event in events] == sorted({event.seq for event in events})
    assert events[-1].status == "completed"
    assert await other.result(id) == bytes(200_000) + b"7"


async def test_a_feed_shows_the_events_of_other_nodes(three):
    seen = {}
    three[1].service.feed(lambda topic, payload, retained: seen.update({topic: payload})).watch("workflows/#")
    await three[0].start(app.Count, id=(id := three.id_on(three[2])))
    await until(lambda: f"workflows/{id}/events/result" in seen)
    assert b'"completed"' in seen[f"workflows/{id}/events/step/count/1"]


async def test_commands_act_and_are_acknowledged_in_order_and_refusals_are_kept(three):
    ids, acknowledged = [three.id_on(engine) for engine in three], []
    commands = [(f"Collect/start/{id}", 20) for id in ids] + [("missing/cancel", "")]
    commands += [(f"{id}/signal/item", n) for n in range(20) for id in ids]
    for n, (topic, value) in enumerate(commands):
        three[1].service.command(
            f"workflows/{topic}", str(value).encode(), Caller(), lambda n=n: acknowledged.append(n)
        )
    await until(lambda: len(acknowledged) == len(commands))
    assert acknowledged == sorted(acknowledged)
    assert [await three[0].result(id) for id in ids] == [list(range(20))] * 3
    assert await until(lambda: sql(three.url, "SELECT topic, code FROM rejections")) == [
        ("workflows/missing/cancel", "unknown_run")
    ]
    await until(lambda: not sql(three.url, "SELECT n FROM mail"))


async def test_signals_keep_their_order_while_nodes_come_and_go(nodes, monkeypatch):
    monkeypatch.setattr(commit_loop, "BATCH_MESSAGES", 16)  # A new holder inherits more than a batch takes.
    first, second = await nodes.add(), await nodes.add()
    await nodes.balanced()
    from_run, from_client = nodes.id_on(second, "a"), nodes.id_on(second, "b")
    for id in (from_run, from_client):
        await first.start(app.Collect, 600, id=id)
    await first.start(app.Send, {"to": from_run, "items": 600}, id=nodes.id_on(first))
    for n in range(600):
        first.service.command(f"workflows/{from_client}/signal/item", b"%d" % n, Caller(), None)
        if n == 300:
            await nodes.stop(second)
        elif n == 450:
            await nodes.add()
    assert [await first.result(id) for id in (from_run, from_client)] == [list(range(600))] * 2


async def test_atomic_steps_of_all_nodes_are_serial(three):
    by_hand = [engine.transaction(lambda txn: app.count(txn, "total")) for engine in three]
    counted, families, *more = await asyncio.gather(
        results(three, app.Count, 90), results(three, app.Family, 3, 9), *by_hand
    )
    assert sorted([*counted, *itertools.chain(*families), *more]) == list(range(1, 121))


async def test_an_atomic_step_that_hangs_blocks_only_its_run_and_writes_nothing(three):
    def hangs():
        stacks = map(traceback.walk_stack, sys._current_frames().values())
        return any(frame.f_code is app.count_and_hang.__code__ for stack in stacks for frame, _ in stack)

    await three[0].start(app.Hang, id="hanging")
    await until(hangs)
    assert sorted(await results(three, app.Count, 9)) == list(range(1, 10))
    await until(lambda: sql(three.url, "SELECT 1 FROM runs WHERE status = 'blocked'"))
    state = await three[1].get("hanging")
    assert (state.status, "thread_gate.wait" in state.error.message, hangs()) == ("blocked", True, True)
    app.thread_gate.set()
    await until(lambda: not hangs())
    assert await (await three[0].start(app.Count, id=three.id_on(three[0]))).result() == 10


async def test_a_lock_and_a_key_hold_across_nodes(three):
    await results(three, app.Locked, 12)
    assert app.ran["most at once"] == 1
    assert await results(three, app.Keyed, 12) == ["charge"] * 12
    assert app.ran["charge"] == 1


async def test_a_timer_goes_with_its_run_and_is_not_early_on_a_node_whose_clock_is_wrong(nodes, monkeypatch):
    first = await nodes.add()
    began = time.monotonic()
    await first.start(app.Sleep, 1, id="nap")
    monkeypatch.setattr(time, "time_ns", lambda real=time.time_ns: real() + 3600 * 10**9)
    second = await nodes.add()
    await nodes.stop(first)
    assert 1 <= await second.result("nap") < 30
    assert time.monotonic() - began >= 1


async def test_a_missed_tick_starts_one_run_whoever_leads(nodes):
    first = await nodes.add()
    await until(lambda: sql(nodes.url, "SELECT 1 FROM schedules"))
    await nodes.add(2)
    await first.service.runtime.core.commits.between(
        lambda: commit(first.service.runtime.store, put=[Schedule("Nightly", time.time_ns() // 1000 - 86_400 * 10**6)])
    )
    await nodes.stop(first)
    [(id,)] = await until(lambda: sql(nodes.url, "SELECT id FROM runs"))
    assert await nodes[0].result(id) == 1
    await nodes.stop(next(engine for engine in nodes if engine.service.runtime.store.shards.leads))
    await nodes.balanced()
    await nodes[0].transaction(lambda txn: None)
    assert sql(nodes.url, "SELECT id FROM runs") == [(id,)]


async def test_each_node_deletes_its_own_ended_runs(nodes):
    await nodes.add(2, retention="1s")
    await nodes.balanced()
    await asyncio.gather(*(nodes[n % 2].start(app.Count, id=f"Count-{n}") for n in range(10)))
    await until(lambda: counts(nodes.url).get("total") == 10)  # Their results may be gone before a slow reader asks.
    await until(lambda: not sql(nodes.url, "SELECT 1 FROM runs UNION ALL SELECT 1 FROM journal"))
    assert await nodes[0].service.runtime.store.counts() == {}
