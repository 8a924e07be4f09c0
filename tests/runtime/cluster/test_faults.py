"""Three servers under load, on a real PostgreSQL and a real Mosquitto, while things go wrong."""

import asyncio
import json
import signal
from contextlib import ExitStack

import httpx
import pytest
from websockets.asyncio.client import connect

from mqttflow import Engine, SetupError
from tests.support.mosquitto import Mosquitto
from tests.support.mqtt import Client
from tests.support.polling import until
from tests.support.postgres import PASSWORD, sql

from .servers import Cable, Load, counts, http, is_balanced, leader, node

LEASE = ("--lease", "2s")


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture
async def servers(tmp_path, database, broker):
    servers = [node(tmp_path, database, broker, *LEASE) for _ in range(3)]
    with ExitStack() as stack:
        for server in servers:
            stack.callback(lambda server=server: print(server.log))
            stack.callback(server.launch().kill)
        for server in servers:
            server.wait_for_log("Bridged to")
        await until(lambda: is_balanced(database, 3))
        yield servers
        assert not [line for server in servers for line in server.log.splitlines() if "Traceback" in line]


async def goes_on(load):
    """Until runs that start from now on have ended."""
    target = len(load.started) + 10
    await until(lambda: len(load.results) >= target)


async def audit(load, database):
    await load.stop_sending()
    await until(lambda: load.results.keys() >= set(load.started))
    assert {id: load.results[id] for id in load.started} == {id: [0, 1] for id in load.started}
    assert any(id.startswith("http") for id in load.started)
    await until(lambda: not sql(database, "SELECT 1 FROM runs WHERE status = 'running'"))
    counted = counts(database)
    total = counted.pop("total")
    assert set(counted.values()) == {1}
    assert total == len(counted) + len(load.results)  # Each child has counted once too.
    assert load.went_back == []
    assert sql(database, "SELECT topic, code FROM rejections") == []


async def test_no_command_is_lost_when_the_leader_is_killed_and_another_node_stops(servers, broker, database):
    async with Load(broker, servers) as load:
        await goes_on(load)
        (killed := leader(servers)).kill()
        await goes_on(load)
        await until(lambda: is_balanced(database, 2))
        killed.launch()
        await until(lambda: is_balanced(database, 3))
        assert await asyncio.to_thread(leader(servers).stop) == 0
        await goes_on(load)
        await audit(load, database)
    async with await Client.connect(broker.port) as client:
        await client.subscribe("workflows/status")
        assert (await client.receive()).payload == b"online"
        await client.subscribe("workflows/+/events/state")
        retained = {}
        async with asyncio.timeout(30):
            while retained != dict(sql(database, "SELECT id, status FROM runs")):
                heard = await client.receive_many(max(client.messages.qsize(), 1))
                retained |= {each.json["id"]: each.json["status"] for each in heard}


async def test_a_leader_that_is_paused_past_its_lease_does_no_harm_when_it_goes_on(servers, broker, database):
    async with Load(broker, servers) as load:
        await goes_on(load)
        (paused := leader(servers)).process.send_signal(signal.SIGSTOP)
        await until(lambda: is_balanced(database, 2))
        await goes_on(load)
        paused.process.send_signal(signal.SIGCONT)
        await until(lambda: is_balanced(database, 3))
        await goes_on(load)
        await audit(load, database)
    assert "it rejoins" in paused.log


async def test_nothing_is_acknowledged_while_postgres_is_down_and_the_nodes_recover(
    servers, broker, database, postgres
):
    async with Load(broker, servers) as load:
        await goes_on(load)
        await asyncio.to_thread(postgres.crash)
        try:
            sent_before = set(load.started)
            await until(lambda: len(load.started) > len(sent_before) + 50)  # This outlasts a lease.
            for server in servers:
                answer = await http(server, "/workflows/Collect/runs", 0, seconds=0.8)
                assert answer is None or answer[0] == 503
            assert (await http(servers[0], "/healthz"))[0] == 503
            assert not {id for id in load.accepted if id.startswith("mqtt")} - sent_before
        finally:
            await asyncio.to_thread(postgres.start)
        await goes_on(load)
        await audit(load, database)
        async with asyncio.timeout(30):  # The other nodes may have finished the runs before this one was back.
            while (await http(servers[0], "/healthz"))[0] != 200:
                await asyncio.sleep(0.05)
    assert not any(PASSWORD in server.log for server in servers)


async def test_triggers_and_device_waits_work_once_each_across_a_change_of_leader(servers, broker, database):
    async with await Client.connect(broker.port) as device, await Client.connect(broker.port) as watcher:
        await watcher.subscribe("workflows/status")
        await watcher.receive(lambda message: message.payload == b"online")
        await device.subscribe("device/+/ask")
        await watcher.subscribe("workflows/+/events/result")
        for n in range(9):
            await http(servers[n % 3], f"/workflows/Ask/runs?id=ask-{n}", {})
        asked = [message.topic for message in await device.receive_many(9)]
        await until(lambda: not sql(database, "SELECT 1 FROM outbox"))
        leader(servers).kill()
        for n, topic in enumerate(asked):  # Nobody reads the broker just now.
            await device.publish(topic.removesuffix("ask") + "reply", topic)
            await device.publish(f"alarm/{n}")
        results = {}
        while len(results) < 18:
            event = (await watcher.receive(lambda message: message.topic.endswith("/result"))).json
            results[event["id"]] = event["result"]
        assert [results[f"ask-{n}"] for n in range(9)] == [f"device/ask-{n}/ask" for n in range(9)]
        assert sorted(results[f"alarm-{n}"] for n in range(9)) == list(range(1, 10))
        assert device.messages.empty()


async def test_a_run_on_any_node_is_seen_on_every_path_and_its_state_comes_before_accepted(servers, broker):
    ids = [f"run-{n}" for n in range(12)]
    async with await Client.connect(broker.port) as client:
        await client.subscribe("workflows/status")
        await client.receive(lambda message: message.payload == b"online")
        await client.subscribe("workflows/+/accepted")
        await client.subscribe("workflows/+/events/state")
        for id in ids:
            await client.publish(f"workflows/Collect/start/{id}", 1)
            heard = await client.receive_many(2)
            assert [each.topic for each in heard] == [f"workflows/{id}/events/state", "workflows/Collect/accepted"]

    streaming, sending, asked = (f"127.0.0.1:{server.http_port}" for server in servers)
    async with httpx.AsyncClient(trust_env=False) as web, connect(f"ws://{sending}/ws", proxy=None) as socket:
        await socket.send(json.dumps({"op": "subscribe", "topic": "workflows/+/events/result"}))
        await socket.recv()
        for id in ids:
            async with web.stream("GET", f"http://{streaming}/runs/{id}/events") as stream:
                await socket.send(json.dumps({"op": "publish", "topic": f"workflows/{id}/signal/item", "payload": id}))
                events = [json.loads(line[5:]) async for line in stream.aiter_lines() if line.startswith("data:")]
            frames = {frame["op"]: frame for frame in [json.loads(await socket.recv()) for _ in range(2)]}
            result = (await web.get(f"http://{asked}/runs/{id}/result")).json()
            assert events[-1]["result"] == frames["message"]["payload"]["result"] == result["result"] == [id]


async def test_a_leader_that_loses_its_broker_makes_way_for_a_node_that_has_one(tmp_path, database, broker):
    async with Cable(broker) as cable, await Client.connect(broker.port) as client:
        with node(tmp_path, database, cable, *LEASE) as first, ExitStack() as stack:
            await until(lambda: "leads the cluster" in first.log)
            stack.callback((second := node(tmp_path, database, broker, *LEASE).launch()).kill)
            await until(lambda: is_balanced(database, 2))
            await client.subscribe("workflows/+/events/result")
            cable.cut()
            for n in range(10):
                await client.publish(f"workflows/Count/start/run-{n}")
            results = {}
            while len(results) < 10:  # A new leader may send an event again.
                event = (await client.receive()).json
                assert results.setdefault(event["id"], event) == event
            assert sorted(event["result"] for event in results.values()) == list(range(1, 11))
            assert leader([first, second]) is second
            assert is_balanced(database, 2)  # The first still does its share of the runs.


async def test_a_node_that_would_split_the_clients_is_refused_with_the_reason(tmp_path, database, broker):
    with node(tmp_path, database, broker, *LEASE) as first, Mosquitto(tmp_path / "other") as other_broker:
        first.wait_for_log("Bridged to")
        assert first.log.index("connected to") < first.log.index("Bridged to")  # It is ready when it says so.
        apart = node(tmp_path, database, other_broker, "--lease", "500ms").launch()
        other_prefix = node(tmp_path, database, broker, "--lease", "500ms", "--prefix", "flows").launch()
        try:
            with pytest.raises(SetupError, match="this node has no broker"):
                await Engine([], database, lease="500ms").__aenter__()
        finally:
            assert (apart.wait(), other_prefix.wait()) == (1, 1)
        assert "brokers that are not connected" in apart.log
        assert "the prefix flows" in other_prefix.log
        assert is_balanced(database, 1)
