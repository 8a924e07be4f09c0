"""mqttflow: `mqttflow serve` with default settings, driven over MQTT at QoS 1."""

from __future__ import annotations

import asyncio
import json
import os
import shutil
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import cast

from mqtt_wire import Client, Message
from servers import free_ports, scratch, server, until
from workloads import Engine, Kind, Step

APP = Path(__file__).resolve().with_name("mqttflow_app.py")


class Mqttflow:
    client: Client

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._watches_states = False
        self._results: dict[str, asyncio.Future[list[Step]]] = {}
        self._parked: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    async def run(self, kind: Kind, id: str, n: int) -> list[Step]:
        self.client.publish(f"workflows/{kind}/start/{id}", b"%d" % n)
        return await self.result(id)

    async def start(self, id: str) -> None:
        if not self._watches_states:
            self._watches_states = True
            await self.client.subscribe("workflows/+/events/state")
        await self.client.publish(f"workflows/wait/start/{id}")

    async def wait_parked(self, id: str) -> None:
        await self._parked[id].wait()
        del self._parked[id]

    async def signal(self, id: str, value: int) -> None:
        await self.client.publish(f"workflows/{id}/signal/value", b"%d" % value)

    async def result(self, id: str) -> list[Step]:
        self._results[id] = asyncio.get_running_loop().create_future()
        return await self._results[id]

    def pids(self) -> list[int]:
        return [self._pid]

    def receive(self, message: Message) -> None:
        event = json.loads(message.payload)
        if message.topic.endswith("/state"):
            if event["status"] == "waiting":
                self._parked[event["id"]].set()
        elif waiter := self._results.pop(event["id"], None):
            waiter.set_result(cast(list[Step], event["result"]))


@asynccontextmanager
async def engine() -> AsyncIterator[Engine]:
    program = shutil.which(os.environ.get("MQTTFLOW", "mqttflow"))
    if program is None:
        raise SystemExit("mqttflow is not on PATH; set MQTTFLOW to the installed command")
    port, http_port = free_ports(2)
    command = [str(Path(program).absolute()), "serve", str(APP), "--data", "data"]
    command += ["--port", str(port), "--http-port", str(http_port)]
    with scratch() as folder, server(command, folder, env={"PYTHONDONTWRITEBYTECODE": "1"}) as pid:
        flow = Mqttflow(pid)
        flow.client = await until(lambda: Client.connect(port, flow.receive), OSError)
        await flow.client.subscribe("workflows/+/events/result")
        yield flow
