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


class Site(AsyncExitStack):
    def __init__(self, folder, kind):
        super().__init__()
        self.folder, self.kind, self.engine = Path(folder), kind, AsyncExitStack()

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

    async def start(self):
        data = str(self.folder / "data")
        if self.broker:
            options = BridgeOptions(url=self.broker.url, protocol=self.kind)
            running = running_bridge(APP, data, Settings(prefix=PREFIX), options)
            self.service = await self.engine.enter_async_context(running)
        else:
            options = BrokerOptions(port=self.port, plugin={"app": APP, "data": data, "prefix": PREFIX})
            await self.engine.enter_async_context(running_broker(options))

    async def restart(self):
        await self.engine.aclose()
        await self.start()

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

    async def result(self, id):
        return (await self.event(id, "result"))["result"]
