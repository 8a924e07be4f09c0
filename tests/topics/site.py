"""The test app in this process, on the plugin or on a bridge of the given MQTT version, under its own prefix."""

from contextlib import AsyncExitStack
from pathlib import Path

from mqttflow.bridge.options import BridgeOptions
from mqttflow.broker_plugin.standalone import BrokerOptions, running_broker
from mqttflow.cli.bridged import running_bridge
from mqttflow.runtime.settings import Settings
from tests.support.mosquitto import Mosquitto
from tests.support.mqtt import Client
from tests.support.programs import free_port

APP = "tests.topics.app"
PREFIX = "site/flows"


async def until(client, is_last):
    """The messages before that one."""
    seen = []
    await client.receive(lambda message: is_last(message) or seen.append(message))
    return seen


class Site(AsyncExitStack):
    def __init__(self, folder, kind, app=APP, **settings):
        super().__init__()
        self.folder, self.kind, self.engine = Path(folder), kind, AsyncExitStack()
        self.app, self.settings = app, {"prefix": PREFIX, **settings}

    async def __aenter__(self):
        self.broker = None if self.kind == "plugin" else self.enter_context(Mosquitto(self.folder))
        self.port = self.broker.port if self.broker else free_port()
        self.push_async_callback(self.engine.aclose)
        try:
            await self.start()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def start(self, **bridge):
        data = str(self.folder / "data")
        if self.broker:
            options = BridgeOptions(url=self.broker.url, protocol=self.kind, **bridge)
            running = running_bridge(self.app, data, Settings(**self.settings), options)
            self.runtime = (await self.engine.enter_async_context(running)).runtime
        else:
            options = BrokerOptions(port=self.port, http=False, plugin={"app": self.app, "data": data, **self.settings})
            self.runtime = (await self.engine.enter_async_context(running_broker(options))).plugin.runtime

    async def restart(self, **bridge):
        await self.engine.aclose()
        await self.start(**bridge)

    async def client(self, *filters, **options):
        client = await Client.connect(self.port, **options)
        self.callback(client.abort)
        for topic_filter in filters:
            await client.subscribe(topic_filter)
        return client

    async def command(self, subtopic, payload=b"", **options):
        """The payload of its `accepted` or `rejected`."""
        client = await self.client(f"{PREFIX}/+/accepted", f"{PREFIX}/+/rejected")
        await client.publish(topic := f"{PREFIX}/{subtopic}", payload, **options)
        return (await client.receive(lambda message: message.json["topic"] == topic)).json

    async def event(self, id, name):
        return (await (await self.client(f"{PREFIX}/{id}/events/{name}")).receive()).json

    async def retained(self, topic_filter):
        """Payloads by topic, as a broker has them now. The plugin gives events later, so it is not for those."""
        client = await self.client(topic_filter, "marker")
        client.publish("marker")
        return {each.topic: each.payload for each in await until(client, lambda each: each.topic == "marker")}

    async def result(self, id):
        return (await self.event(id, "result"))["result"]
