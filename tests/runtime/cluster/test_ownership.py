"""Shards move between nodes, and no step is the worse for it."""

import asyncio
import random

import psycopg
import pytest

from mqttflow import Engine, SetupError
from mqttflow.runtime.cluster import node
from mqttflow.runtime.store.shards import SPREAD
from tests.support.polling import until
from tests.support.postgres import sql

from . import app
from .servers import counts


async def test_nodes_that_join_take_a_share_of_a_busy_node_and_no_step_runs_twice(nodes):
    first = await nodes.add()
    ids = [f"run-{n}" for n in range(500)]
    await asyncio.gather(*[first.start(app.Busy, id=id) for id in ids])
    await nodes.add(2)
    await nodes.balanced()
    assert sql(nodes.url, "SELECT 1 FROM runs WHERE ended IS NULL"), "the load ended before the shards had moved"
    app.gate.set()
    steps = {id: await first.result(id) for id in ids}
    assert {app.ran[f"{id}/{n}"] for id in ids for n in range(steps[id])} == {1}


async def test_a_shard_stays_while_a_step_is_under_way_in_it(nodes):
    first = await nodes.add()
    await asyncio.gather(*[first.start(app.Held, id=f"run-{n}") for n in range(400)])
    busy = set(first.service.runtime.core.executor.busy_shards())
    second = await nodes.add()
    await until(lambda: len(second.service.runtime.store.shards.held) == SPREAD - len(busy))
    assert busy <= first.service.runtime.store.shards.held
    app.gate.set()
    await nodes.balanced()
    assert {await second.result(f"run-{n}") for n in range(400)} == {1}


async def test_a_node_that_stops_hands_over_without_waiting_for_its_lease(nodes):
    first, second = await nodes.add(lease="1h"), await nodes.add(lease="1h")
    await nodes.balanced()
    await second.start(app.Held, id=(id := nodes.id_on(first)))
    await until(lambda: app.ran[id])
    await nodes.stop(first)
    await nodes.balanced()
    app.gate.set()
    assert await second.result(id) == 2


async def test_a_node_that_was_given_up_for_dead_drops_its_steps_and_rejoins(nodes):
    silent, other = await nodes.add(), await nodes.add()
    await nodes.balanced()
    await silent.start(app.Held, id=(id := nodes.id_on(silent)))
    [attempt] = silent.service.runtime.core.executor.in_flight.values()
    sql(nodes.url, "SELECT retire(%s, true)", silent.service.runtime.core.node.id)
    await until(lambda: attempt.cancelled and app.ran[id] == 2)
    await nodes.balanced()
    app.gate.set()
    assert await silent.result(id) == 2
    await other.start(app.Count, id=(id := nodes.id_on(silent, "later")))
    assert await other.result(id) == 1


async def test_a_node_that_would_block_the_runs_of_the_others_is_refused(nodes, monkeypatch):
    monkeypatch.setattr(node, "VET_MARGIN_SECONDS", 0)
    engine = await nodes.add()
    await engine.start(app.Collect, 1, id="r")
    with pytest.raises(SetupError, match="lacks the workflow Collect"):
        await Engine([app.Count], nodes.url, lease="500ms").__aenter__()
    await engine.signal("r", "item", 7)
    assert await engine.result("r") == [7]
    async with Engine([app.Count], nodes.url) as without:  # With no run left, the workflow can be retired.
        assert await without.result("r") == [7]


async def test_a_node_builds_nothing_on_commits_that_the_database_has_lost(nodes, caplog):
    engine = await nodes.add()
    await engine.start(app.Collect, 2, id="r")
    tables = ("runs", "journal", "turns", "run_counts", "writers")
    for table in tables:
        sql(nodes.url, f"CREATE TABLE old_{table} AS TABLE {table}")
    await engine.signal("r", "item", "lost in a failover")
    sql(nodes.url, ";".join(f"DELETE FROM {table}; INSERT INTO {table} TABLE old_{table}" for table in tables))
    await engine.signal("r", "item", 1)
    await engine.signal("r", "item", 2)
    assert await engine.result("r") == [1, 2]
    assert "is its replication synchronous?" in caplog.text


@pytest.mark.parametrize("kind", ["lmdb", "postgres"])
async def test_an_atomic_step_that_waits_its_turn_at_a_stop_is_left_for_the_next_process(nodes, tmp_path, kind):
    place = tmp_path if kind == "lmdb" else nodes.url
    async with Engine(app.WORKFLOWS, place) as engine:
        runtime = engine.service.runtime
        in_turn = runtime.core.atomics.submit
        runtime.core.atomics.submit = (waiting := []).append
        await engine.start(app.Count, id="r")
        await runtime.core.executor.close(0)
        in_turn(*waiting)
    async with Engine(app.WORKFLOWS, place) as engine:
        assert await engine.result("r") == 1


@pytest.mark.parametrize("seed", [1])
async def test_every_run_ends_rightly_while_nodes_are_fenced_cut_off_and_replaced(nodes, seed):
    rng = random.Random(seed)
    client = await nodes.add(lease="1s")
    await nodes.add(2, lease="1s")
    ids = []

    async def disturb():
        victim = rng.choice(nodes)
        what = rng.choice(["fence", "disconnect", "replace"])
        if what == "fence":
            await asyncio.to_thread(sql, nodes.url, "SELECT retire(%s, false)", victim.service.runtime.core.node.id)
        elif what == "disconnect":
            await asyncio.to_thread(sql, nodes.url, "SELECT disconnect(%s)", victim.service.runtime.core.node.name)
        elif victim is not client:
            await nodes.stop(victim)
            await nodes.add(lease="1s")

    async def order(id):
        await client.start(app.Order, id=id)
        await client.start(app.Send, {"to": id, "items": 2})
        await client.start(app.Locked, id=f"{id}-locked")

    for wave in range(12):
        ids += (new := [f"run-{wave}-{n}" for n in range(5)])
        await asyncio.gather(*map(order, new), disturb())
    await nodes.balanced()
    assert [await client.result(id) for id in ids] == [[0, 1]] * len(ids)
    await asyncio.gather(*[client.result(f"{id}-locked") for id in ids])
    counted = counts(nodes.url)
    assert (counted.pop("total"), len(counted), set(counted.values())) == (3 * len(ids), 2 * len(ids), {1})
    await until(lambda: not sql(nodes.url, "SELECT 1 FROM tickets UNION ALL SELECT 1 FROM mail WHERE shard >= 0"))


async def test_a_connection_that_was_given_up_cannot_release_a_shard_later(nodes):
    membership = (await nodes.add()).service.runtime.store.membership
    pooled = membership._pool._all[0]
    async with membership._pool._turns:
        given_up, pooled.connection = pooled.connection, None
    await membership.survey()
    with pytest.raises(psycopg.OperationalError):
        await given_up.execute("SELECT pg_sleep(5)")
    await given_up.close()
