"""`held_for`, `silent_for` and `ctx.retained` on the built-in broker and on Mosquitto."""

import asyncio

import pytest

from mqttflow.bridge import loopback
from mqttflow.bridge.options import BridgeOptions
from mqttflow.cli.bridged import running_bridge
from mqttflow.runtime.model.rows import RetainedRead
from mqttflow.runtime.settings import Settings
from tests.support import mqtt5
from tests.support.mosquitto import Mosquitto
from tests.support.mqtt import Client
from tests.support.polling import until
from tests.support.server import Server

from . import watching_app
from .site import PREFIX, Site

APP = "tests.topics.watching_app"


@pytest.fixture(params=["plugin", "5", "3.1.1"])
async def site(request, tmp_path):
    async with Site(tmp_path, request.param, APP) as site:
        yield site


async def read(site, id, *input):
    await site.command(f"Read/start/{id}", list(input))
    return await site.result(id)


async def test_a_devices_retained_publish_is_a_reading_and_its_replay_is_none(site):
    client = await site.client("alarm/#")
    await client.publish("tele/a", "old", retain=True)
    await client.publish("tele/a", "newest")
    assert await read(site, "r", "tele/a") == ["old"]
    await client.publish("tele/b", "retained", retain=True)
    alarms = [(each.topic, each.payload) for each in await client.receive_many(2)]
    assert alarms == [("alarm/a", b"newest"), ("alarm/b", b"retained")]


async def test_a_message_that_the_acl_refuses_is_no_reading(tmp_path):
    (tmp_path / "acl").write_text("topic tele/allowed\ntopic alarm/#\n")
    with Server.serve(tmp_path, watching_app.__file__, "--acl", "acl", env={"PERIOD": "0.1"}) as server:
        async with await Client.connect(server.port) as client:
            await client.subscribe("alarm/#")
            for name in ("refused", "allowed"):
                await client.publish(f"tele/{name}", "reading")
            assert (await client.receive()).topic == "alarm/allowed"


@pytest.mark.parametrize("kind", ["plugin", "5"])
async def test_a_watchs_where_sees_a_messages_properties(tmp_path, kind):
    async with Site(tmp_path, kind, APP) as site, await mqtt5.Client5.connect(site.port) as device:
        client = await site.client("alarm/#")
        await device.publish("typed/a", b"plain")
        await device.publish("typed/a", b"typed", ContentType="text/alarm")
        assert (await client.receive()).payload == b"typed"


async def test_retained_gives_the_message_or_none_and_sees_the_runs_own_publishes(site):
    client = await site.client()
    await client.publish("home/presence", "away", retain=True)
    await client.publish("home/presence", "not retained")
    await client.publish("home/presence/below", "another topic", retain=True)
    payloads = ["a", "b", "c", "", "d", "", "", "e"]
    assert await read(site, "r", "home/presence", *payloads) == ["away", *(each or None for each in payloads)]
    assert await read(site, "none", "home/nothing") == [None]
    assert await site.runtime.store.rows(RetainedRead) == []


async def test_many_runs_read_one_topic_at_once_while_others_change_theirs(site):
    client = await site.client(f"{PREFIX}/+/events/result")
    await client.publish("mode", "eco", retain=True)
    inputs = {f"r{n}": ["mode"] if n % 2 else [f"own/{n}", "x", ""] for n in range(60)}
    for id, input in inputs.items():
        client.publish(f"{PREFIX}/Read/start/{id}", input)
    results = {each.json["id"]: each.json["result"] for each in await client.receive_many(len(inputs))}
    assert results == {id: ["eco"] if input == ["mode"] else [None, "x", None] for id, input in inputs.items()}


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
async def test_the_bridge_keeps_no_subscription_after_a_read(tmp_path, protocol):
    async with Site(tmp_path, protocol, APP) as site:
        filters = site.runtime.core.devices._gateway._session.filters.values
        before = set(filters)
        assert await read(site, "r", "home/presence") == [None]
        await until(lambda: set(filters) == before)


@pytest.mark.parametrize("lost", [1, 2])
async def test_a_read_outlives_the_loss_of_the_connection_at_either_marker(tmp_path, monkeypatch, lost):
    async with Site(tmp_path, "5", APP) as site:
        await (await site.client()).publish("mode", "eco", retain=True)
        sync, calls = loopback.Loopback.sync, []

        def cut(self, done):
            sync(self, done)
            if getattr(getattr(done, "func", None), "__name__", "") in ("_synced", "_fetched"):
                calls.append(done)
                if len(calls) == lost:
                    self._link.connection.abort("the test has cut it")

        monkeypatch.setattr(loopback.Loopback, "sync", cut)
        assert (await read(site, "r", "mode"), len(calls)) == (["eco"], 3)


async def test_a_read_needs_no_markers(tmp_path, monkeypatch):
    monkeypatch.setattr(loopback, "PATIENCE", loopback.Patience(0.05, 0.1, 0.1, 0.1))
    topics = ["mode", "nothing", "workflows/#", "deny workflows/$bridge/#"]
    with Mosquitto(tmp_path, acl="".join(f"topic {each}\n" for each in topics)) as broker:
        running = running_bridge(APP, tmp_path / "data", Settings(), BridgeOptions(url=broker.url))
        async with running, await Client.connect(broker.port) as client, asyncio.timeout(30):
            await client.subscribe("workflows/+/events/result")
            await client.publish("mode", "eco", retain=True)
            for topic, expected in (("mode", ["eco"]), ("nothing", [None])):
                await client.publish("workflows/Read/start", [topic])
                assert (await client.receive()).json["result"] == expected
