import asyncio

import pytest

from mqttflow import Trigger, Workflow
from mqttflow.runtime.commit.participant import OnCommit
from tests.support.mqtt import publish_packet

from .site import PREFIX, Site, until


async def test_a_request_is_repeated_and_takes_only_a_live_matching_reply(site):
    device = await site.client("rpc/in")
    await device.publish("rpc/plug/out", {"id": 7, "old": True}, retain=True)
    await site.command("Ask/start/a")
    await device.receive_many(2)
    device.publish("rpc/plug/out", {"id": 8})
    device.publish("rpc/plug/out", {"id": 7})
    assert await site.result("a") == [{"who": "plug"}, {"id": 7}]


async def test_overlapping_filters_deliver_each_message_once_and_no_echo(site):
    device = await site.client("dev/own")
    await site.command("Listen/start/l", False)
    await device.receive()
    for payload in ("1", "1", "not JSON", "0", "2", "9"):
        device.publish("dev/a", payload)
    assert await site.result("l") == [1, 1, 2]


async def test_an_inbox_gets_retained_messages_if_asked_and_wills_after_a_restart(site):
    device = await site.client("dev/own")
    await device.publish("dev/a", "3", retain=True)
    await site.command("Listen/start/l", True)
    await device.receive()
    await site.restart()
    (await site.client(will=("dev/b", "9"))).abort()
    assert await site.result("l") == [3]


async def test_a_trigger_numbers_its_runs_and_the_bare_id_reaches_the_newest(site):
    sensor = await site.client()
    for id, reading in (("hot-a%25", 9), ("hot-a%25~2", 12)):
        for payload in (1, "nan!", reading, 30):
            await sensor.publish("cold/a%/temp", payload)
        assert (await site.command("hot-a%25/signal/ack", 1))["id"] == id
        assert await site.result(id) == [reading, 1]


async def test_a_device_that_answers_at_once_is_heard_without_a_retry(site):
    device = await site.client("plug/+/cmnd")
    for n in range(20):
        device.publish(f"{PREFIX}/Call/start/c{n}")
    for _ in range(20):
        request = await device.receive()
        device.publish(request.topic.replace("cmnd", "stat"), request.topic, qos=0)
    assert [await site.result(f"c{n}") for n in range(20)] == [f"plug/c{n}/cmnd" for n in range(20)]


async def test_a_message_wakes_a_run_that_is_out_of_the_cache(kind, tmp_path):
    async with Site(tmp_path, kind, cached_runs=0) as site:
        device = await site.client("dev/own")
        await site.command("Listen/start/l", False)
        await device.receive()
        for payload in ("1", "0", "2", "9"):
            await device.publish("dev/a", payload)
        assert await site.result("l") == [1, 2]


async def test_a_trigger_can_signal_the_run_that_is_under_way(site):
    gate = await site.client()
    for text in ("in", "in", "out"):
        gate.publish("gate/Tür 1", text)
    assert await site.result("gate-Tür 1") == ["in", "in", "out"]


async def test_an_inbox_on_everything_hears_each_publish_of_another_run_once_and_no_engine_topic(site):
    device = await site.client("ready", "told")
    await site.command("Everything/start/all")
    await device.receive()
    await site.command("Tell/start/t", [{"topic": "told", "payload": "", "qos": qos} for qos in (0, 1, 2)])
    await device.receive_many(3)
    await device.publish(f"{PREFIX}/t/events/state", "forged")
    await device.publish("end")
    assert await site.result("all") == ["told"] * 3


class Any(Workflow):
    triggers = (Trigger("#", id="any", if_running="signal"),)

    async def run(self, ctx):
        return [ctx.input.topic, (await ctx.signal("message")).topic]


async def test_a_trigger_on_everything_ignores_engine_topics_and_retained_messages(kind, tmp_path):
    async with Site(tmp_path, kind, __name__) as site:
        device = await site.client()
        await device.publish("first", "1", retain=True)
        await site.event("any", "state")
        await site.restart()
        assert (await site.command("any/get"))["id"] == "any"
        assert (await site.command("nope/cancel"))["code"] == "unknown_run"
        await (await site.client()).publish("second")
        assert await site.result("any") == ["first", "second"]


async def test_a_retained_publish_outlives_a_restart(site):
    await site.command("Tell/start/t", [{"topic": "set/point", "payload": {"to": 4}, "retain": True}])
    await site.result("t")
    await site.restart()
    assert await site.retained("set/#") == {"set/point": b'{"to":4}'}


@pytest.mark.parametrize(("kind", "seconds"), [("plugin", 2), ("5", 3.1)])
async def test_an_offline_device_gets_only_the_commands_that_have_not_expired(site, seconds):
    await (await site.client("cmnd/#", client_id="device", clean=False)).disconnect()
    watcher = await site.client("cmnd/#")
    await site.command("Tell/start", [{"topic": "cmnd/a", "payload": when, "expires": when} for when in ("24h", "2s")])
    await watcher.receive_many(2)  # The short expiry must outlast a slow commit.
    await asyncio.sleep(seconds)  # Time itself must pass, and Mosquitto counts whole seconds.
    await site.restart()
    device = await site.client(client_id="device", clean=False)
    device.publish("cmnd/end")
    assert [each.payload for each in await until(device, lambda each: each.topic == "cmnd/end")] == [b"24h"]


async def test_readings_that_no_run_wants_cause_no_disk_write(kind, tmp_path):
    async with Site(tmp_path, kind) as site:
        await site.restart()  # The bridge has then stored all that it keeps about its session.
        await site.command("nope/get")  # So has the engine, about its start.
        sensor, commits = await site.client(), []
        site.runtime.join(OnCommit(commits.append))
        for _ in range(100):  # In rounds, or a broker would drop what the bridge has not read yet.
            sensor.send(publish_packet("tele/plug", 4, qos=0) * 950 + publish_packet("cold/a/temp", 4, qos=0) * 50)
            await sensor.ping()
        sensor.publish("cold/a/temp", 9)
        await site.event("hot-a", "state")
        assert [change.run.id for change in commits[0].changes] == ["hot-a"]
