"""Connects simulated devices to a real server over MQTT, as stock devices connect: QoS 0, and no stored session."""

import asyncio
import json
import logging
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiomqtt

from mqttflow import Message
from mqttflow.testing import LocalServer

EXAMPLES = Path(__file__).resolve().parent.parent

logging.getLogger("mqtt").disabled = True  # aiomqtt would report each kill of the server.


class Network:
    """Has the `on` and `publish` of the test kit's broker, so that the same devices also run in skipped time."""

    def __init__(self, server: LocalServer) -> None:
        self._server = server
        self._handlers: dict[str, Callable[[Message], None]] = {}
        self._outbox: asyncio.Queue[tuple[str, str, bool]] = asyncio.Queue()
        self._retained: dict[str, str] = {}
        self._connected = asyncio.Event()

    def on(self, filter: str) -> Callable[[Callable[[Message], None]], None]:
        return lambda handler: self._handlers.update({filter: handler})

    def publish(self, topic: str, payload: Any, *, retain: bool = False, after: float = 0) -> None:
        text = payload if isinstance(payload, str) else json.dumps(payload)
        asyncio.get_running_loop().call_later(after, self._outbox.put_nowait, (topic, text, retain))

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with asyncio.TaskGroup() as tasks:
            connection = tasks.create_task(self._stay_connected())
            await self._connected.wait()
            yield
            connection.cancel()

    async def _stay_connected(self) -> None:
        no_delay = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
        while True:
            try:
                async with aiomqtt.Client(self._server.host, self._server.port, socket_options=no_delay) as client:
                    await self._converse(client)
            except aiomqtt.MqttError:
                await asyncio.sleep(0.1)

    async def _converse(self, client: aiomqtt.Client) -> None:
        await client.subscribe([(filter, 0) for filter in self._handlers])
        self._connected.set()
        sending = asyncio.create_task(self._send(client))
        try:
            async for message in client.messages:
                for filter, handler in self._handlers.items():
                    if message.topic.matches(filter):
                        handler(Message(message.topic.value, message.payload))
        finally:
            sending.cancel()

    async def _send(self, client: aiomqtt.Client) -> None:
        with suppress(aiomqtt.MqttError):  # The reading side notices too, and connects again.
            for topic, text in self._retained.items():
                await client.publish(topic, text, retain=True)
            while True:
                topic, text, retain = await self._outbox.get()
                if retain:
                    self._retained[topic] = text
                await client.publish(topic, text, retain=retain)
