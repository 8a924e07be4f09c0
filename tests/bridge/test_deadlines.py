"""A message that reached the broker in time wins over the timeout, and a silent device still times out."""

import asyncio
import signal

import pytest

from mqttflow.bridge import loopback
from mqttflow.bridge.options import BridgeOptions
from mqttflow.cli.bridged import running_bridge
from mqttflow.runtime.settings import Settings
from tests.runtime.cluster.servers import Cable, http, node
from tests.support.mosquitto import Mosquitto
from tests.topics.site import PREFIX, Site

from . import app
from .waits import APP, Waits


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
async def test_what_came_while_the_bridge_was_down_wins_though_it_lies_behind_a_backlog(tmp_path, protocol):
    async with Site(tmp_path, protocol, APP) as site:
        waits, client = Waits(site.port, PREFIX), await site.client()
        await waits.begin(1.5)
        await site.engine.aclose()
        await asyncio.gather(*[client.publish(f"{PREFIX}/Echo/start") for _ in range(300)])
        await waits.answer()
        await waits.past_the_deadline()
        await site.start()
        await waits.check()


async def test_while_the_broker_is_away_health_is_503_and_only_waits_for_input_are_held(tmp_path):
    with Mosquitto(tmp_path) as broker:
        async with Cable(broker) as cable:
            with node(tmp_path, "", cable, app=app.__file__) as server:
                waits = Waits(broker.port)
                await waits.begin(1.5)
                assert (await http(server, "/healthz"))[0] == 200
                cable.cut()
                await waits.answer()
                assert (await http(server, "/workflows/Nap/runs?wait=10s", 1.5))[1]["status"] == "completed"
                assert (await http(server, "/healthz"))[0] == 503
                await cable.mend()
                await waits.check()
                assert (await http(server, "/healthz"))[0] == 200


async def test_a_bridge_that_was_paused_beyond_its_keep_alive_reads_first(tmp_path):
    with Mosquitto(tmp_path) as broker:
        async with Cable(broker) as cable:
            with node(tmp_path, "", cable, app=app.__file__) as server:
                waits = Waits(broker.port)
                await waits.begin(1.5)
                server.process.send_signal(signal.SIGSTOP)
                cable.cut()  # As the broker does when the keep-alive is over.
                await cable.mend()
                await waits.answer()
                await waits.past_the_deadline()
                server.process.send_signal(signal.SIGCONT)
                await waits.check()


async def test_a_marker_that_is_lost_is_sent_again(tmp_path, monkeypatch):
    receive, lost = loopback.Loopback.receive, []
    monkeypatch.setattr(loopback, "PATIENCE", loopback.Patience(0.05, 60, 60, 60))
    async with Site(tmp_path, "5", APP) as site:
        monkeypatch.setattr(loopback.Loopback, "receive", lambda *each: receive(*each) if lost[1:] else lost.append(1))
        await site.command("Door/start/d", 0.01)
        assert (await site.result("d"), lost) == ("alarm", [1, 1])


async def test_a_broker_that_stalls_is_not_taken_for_one_that_returns_no_markers(tmp_path, monkeypatch):
    monkeypatch.setattr(loopback, "PATIENCE", loopback.Patience(0.05, 0.2, 0.2, 0.2))
    async with Site(tmp_path, "5", APP) as site:
        client = await site.client()  # Before the patch, since a marker of the start-up would stop the broker too.
        with monkeypatch.context() as patch:
            patch.setattr(loopback.Loopback, "receive", lambda *_: site.broker.process.send_signal(signal.SIGSTOP))
            client.publish(f"{PREFIX}/Door/start/d", 0.01)
            await asyncio.sleep(0.6)  # Three times the patience.
        site.broker.process.send_signal(signal.SIGCONT)
        assert (await site.result("d"), await site.runtime.newest_rejections()) == ("alarm", [])


@pytest.mark.parametrize(("protocol", "right"), [("5", "deny"), ("3.1.1", "write")])
async def test_an_acl_that_returns_no_markers_is_reported_and_stops_no_timeout(tmp_path, monkeypatch, protocol, right):
    monkeypatch.setattr(loopback, "PATIENCE", loopback.Patience(0.05, 0.1, 0.1, 0.1))
    others = ["watching", "door/#", "workflows/+", "workflows/+/+", "workflows/+/start/#", "workflows/+/signal/#"]
    acl = "".join(f"topic {each}\n" for each in [*others, "workflows/+/events/#", f"{right} workflows/$bridge/#"])
    with Mosquitto(tmp_path, acl=acl) as broker:
        options, waits = BridgeOptions(url=broker.url, protocol=protocol), Waits(broker.port)
        async with running_bridge(APP, tmp_path / "data", Settings(), options):
            await waits.begin(1.5)
        await waits.answer()
        await waits.past_the_deadline()
        async with running_bridge(APP, tmp_path / "data", Settings(), options) as service:
            await waits.check()
            assert any("does not hear itself" in each.message for each in await service.runtime.newest_rejections())
