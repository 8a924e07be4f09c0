"""The bridge and `connect` on each broker that the manual lists. `make brokers` installs them and runs this."""

import asyncio
import secrets
import signal
from contextlib import AsyncExitStack

import pytest

from mqttflow import ResultEvent, connect
from mqttflow.bridge.connection import KEEP_ALIVE_SECONDS
from mqttflow.bridge.options import BridgeOptions
from mqttflow.cli.bridged import running_bridge
from mqttflow.runtime.errors import SetupError
from mqttflow.runtime.settings import Settings
from tests.runtime.cluster.servers import node
from tests.support.mosquitto import Mosquitto
from tests.support.mqtt import Client

from . import app
from .brokers import Aedes, RabbitMQ
from .waits import APP, Waits


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    with (
        Mosquitto(tmp_path_factory.mktemp("mosquitto")) as mosquitto,
        RabbitMQ(tmp_path_factory.mktemp("rabbitmq")) as rabbitmq,
        Aedes(tmp_path_factory.mktemp("aedes")) as aedes,
    ):
        yield {"Mosquitto": mosquitto, "RabbitMQ": rabbitmq, "Aedes": aedes}


class Site(AsyncExitStack):
    """A bridge under a prefix of its own, which holds a dot."""

    def __init__(self, folder, broker, protocol):
        super().__init__()
        self.folder, self.broker, self.protocol = folder, broker, protocol
        self.prefix = f"site.{secrets.token_hex(4)}"

    async def start(self):
        options = BridgeOptions(url=self.broker.url, protocol=self.protocol)
        running = running_bridge(APP, self.folder / "data", Settings(prefix=self.prefix), options)
        self.runtime = (await self.enter_async_context(running)).runtime


@pytest.fixture(params=["Mosquitto 5", "Mosquitto 3.1.1", "RabbitMQ 5", "RabbitMQ 3.1.1", "Aedes 3.1.1"])
async def site(request, brokers, tmp_path):
    name, protocol = request.param.split()
    async with Site(tmp_path, brokers[name], protocol) as site:
        await asyncio.wait_for(site.start(), 30)
        yield site
        # RabbitMQ now and then answers 0x83 to a status that is published just as its subscriber leaves.
        excused = (f"{site.prefix}/status", "the broker refused a message: reason 0x83")
        assert {(each.topic, each.message) for each in await site.runtime.newest_rejections()} <= {excused}


@pytest.fixture
async def workflows(site):
    async with connect(site.broker.url, prefix=site.prefix, timeout=60) as workflows:
        yield workflows


async def test_the_client_starts_signals_and_follows_a_run_across_a_restart(site, workflows):
    handle = await workflows.start(app.Approval, 60)
    await site.aclose()
    await site.start()
    await handle.signal("approve", "yes")
    assert await handle.result() == "in time"
    assert isinstance([event async for event in handle.subscribe()][-1], ResultEvent)


async def test_what_came_while_the_bridge_was_down_wins_over_the_timeout(site):
    waits = Waits(site.broker.port, site.prefix)
    await waits.begin(3)
    await site.aclose()
    await waits.answer()
    await waits.past_the_deadline()
    await site.start()
    await waits.check()


async def test_a_burst_of_starts_loses_none(site, workflows):
    async with await Client.connect(site.broker.port) as client:
        await asyncio.gather(*[client.publish(f"{site.prefix}/Echo/start/r{n}", n) for n in range(1200)])
    await workflows.start(app.Echo, 1199, id="r1199")
    assert len(await site.runtime.store.find_runs([f"r{n}" for n in range(1200)])) == 1200


async def test_a_run_publishes_at_every_qos_after_a_restart(site, workflows):
    await site.aclose()
    await site.start()
    async with await Client.connect(site.broker.port) as device:
        await device.subscribe("out/#")
        await workflows.start(app.Tell, [{"topic": "out/a", "payload": str(qos), "qos": qos} for qos in (2, 1, 2, 0)])
        assert sorted(each.payload for each in await device.receive_many(4)) == [b"0", b"1", b"2", b"2"]


@pytest.mark.parametrize("retained", [False, True])
async def test_a_run_hears_a_topic_with_dots_and_each_message_once(site, workflows, retained):
    topic = f"room/{secrets.token_hex(4)}/10.0.0.7"
    async with await Client.connect(site.broker.port) as device:
        await device.subscribe("watching")
        await device.publish(topic, "old", retain=True)
        handle = await workflows.start(app.Hear, {"filter": topic, "retained": retained})
        await device.receive()
        await (await workflows.start(app.Tell, [{"topic": topic, "payload": "told"}])).result()
        clears = site.protocol == "5" and not retained  # MQTT 3.1.1 hides the retain flag.
        for payload in ("new", "new", *[""] * clears, "end"):
            await device.publish(topic, payload, retain=True)
    live = [[topic, text, False] for text in ("new", "new", "told")]
    assert sorted(await handle.result()) == sorted([[topic, "old", True]] * retained + live)


async def test_aedes_is_known_not_to_speak_mqtt_5(brokers, tmp_path):
    with pytest.raises(SetupError, match="--broker-protocol"):
        await Site(tmp_path, brokers["Aedes"], "5").start()


async def test_a_bridge_that_is_paused_until_the_broker_drops_it_reads_first(brokers, tmp_path):
    broker = brokers["Mosquitto"]
    with node(tmp_path, "", broker, app=app.__file__) as server:
        await (waits := Waits(broker.port)).begin(2 * KEEP_ALIVE_SECONDS)
        async with await Client.connect(broker.port) as watcher:
            await watcher.subscribe("workflows/status")
            server.process.send_signal(signal.SIGSTOP)
            while (await watcher.messages.get()).payload != b"offline":
                pass
        await waits.answer()
        await waits.past_the_deadline()
        server.process.send_signal(signal.SIGCONT)
        await waits.check()
