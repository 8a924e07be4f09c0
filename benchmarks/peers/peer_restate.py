"""Restate: its server, a Python service process, and an HTTP client."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, cast

import aiohttp
from servers import HOST, PEERS_HOME, free_ports, scratch, server, until
from workloads import Engine, Kind, Step

CONFIG = """
bind-ip = "{host}"
bind-port = {node}
advertised-host = "{host}"
listen-mode = "tcp"
disable-telemetry = true
disable-prometheus = true
log-filter = "warn"
default-num-partitions = 1

[admin]
bind-address = "{host}:{admin}"
disable-web-ui = true

[ingress]
bind-address = "{host}:{ingress}"
"""


class Restate:
    def __init__(self, http: aiohttp.ClientSession, ingress: str, pids: list[int]) -> None:
        self._http = http
        self._ingress = ingress
        self._pids = pids
        self._awakeables: dict[str, str] = {}

    async def run(self, kind: Kind, id: str, n: int) -> list[Step]:
        return cast(list[Step], await self._request("POST", f"/{kind}/{id}/run", n))

    async def start(self, id: str) -> None:
        await self._request("POST", f"/wait/{id}/run/send")

    async def wait_parked(self, id: str) -> None:
        self._awakeables[id] = await until(lambda: self._request("POST", f"/wait/{id}/awakeable"))

    async def signal(self, id: str, value: int) -> None:
        path = f"/restate/awakeables/{self._awakeables.pop(id)}/resolve"
        await self._request("POST", path, value)

    async def result(self, id: str) -> list[Step]:
        return cast(list[Step], await self._request("GET", f"/restate/workflow/wait/{id}/attach"))

    def pids(self) -> list[int]:
        return self._pids

    async def _request(self, method: str, path: str, body: int | None = None) -> Any:
        skip = ["Content-Type"] if body is None else None  # Restate rejects a typed empty body.
        url = self._ingress + path
        async with self._http.request(method, url, json=body, skip_auto_headers=skip) as response:
            return await response.json(content_type=None)


@asynccontextmanager
async def engine() -> AsyncIterator[Engine]:
    [binary] = PEERS_HOME.glob("restate/node_modules/@restatedev/*/bin/restate-server")
    node, admin, ingress, service = free_ports(4)
    with scratch() as folder, ExitStack() as stack:
        config = folder / "restate.toml"
        config.write_text(CONFIG.format(host=HOST, node=node, admin=admin, ingress=ingress))
        granian = [sys.executable, "-m", "granian", "restate_app:app"]
        granian += ["--interface=asginl", "--http=2", "--no-ws", "--loop=uvloop"]
        granian += [f"--host={HOST}", f"--port={service}", "--log-level=warning"]
        env = {
            "PYTHONPATH": str(Path(__file__).resolve().parent),
            "PYTHONDONTWRITEBYTECODE": "1",
            "RESTATE_CORE_LOG": "off",
        }
        pids = [
            stack.enter_context(server([binary, "--no-logo", "-c", config], folder)),
            stack.enter_context(server(granian, folder, env=env)),
        ]
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as http:

            async def register() -> bool:
                deployment = {"uri": f"http://{HOST}:{service}"}
                async with http.post(f"http://{HOST}:{admin}/deployments", json=deployment):
                    return True

            await until(register, aiohttp.ClientError)
            restate = Restate(http, f"http://{HOST}:{ingress}", pids)
            await until(lambda: restate.run("chain", "ready", 1), aiohttp.ClientError)
            yield restate
