import json
import socket
import ssl
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.asyncio.client import connect

from mqttflow import Engine
from mqttflow.web.app import WebApp
from mqttflow.web.server import bound, serving

from .app import WORKFLOWS

APP = Path(__file__).with_name("app.py")
NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading the usual ones takes longer than a test.


class Http(httpx.AsyncClient):
    def __init__(self, url, verify=NO_CERTIFICATES, **options):
        super().__init__(base_url=url, verify=verify, trust_env=False, timeout=30, **options)

    async def json(self, path, **query):
        response = await self.get(path, params=query or None)
        assert response.status_code == 200, response.text
        return response.json()

    async def start(self, workflow, id, input=None, **query):
        response = await self.post(f"/workflows/{workflow}/runs", params={"id": id, **query}, json=input)
        assert response.is_success, response.text
        return response.json()

    async def result(self, id):
        return await self.json(f"/runs/{id}/result", wait="30s")

    async def until(self, id, **fields):
        """The first event of the run that has these fields."""
        async with self.events(id) as events:
            async for _, event in events:
                if fields.items() <= event.items():
                    return event
        raise AssertionError(f"run {id} ended without {fields}")

    async def pages(self, path, key, **query):
        pages = [await self.json(path, **query)]
        while pages[-1]["cursor"] is not None:
            pages.append(await self.json(path, **query, cursor=pages[-1]["cursor"]))
        return [page[key] for page in pages]

    async def metrics(self):
        """By name, followed by the labels' values in the order of their names."""
        families = text_string_to_metric_families((await self.get("/metrics")).text)
        return {
            (
                sample.name.removeprefix("mqttflow_"),
                *(value for _, value in sorted(sample.labels.items())),
            ): sample.value
            for family in families
            for sample in family.samples
        }

    @asynccontextmanager
    async def events(self, id, **headers):
        async def parse(lines):
            fields = {}
            async for line in lines:
                if line:
                    fields.update([line.split(": ", 1)] if line[0] != ":" else [])
                elif fields:
                    event = json.loads(fields["data"])
                    assert int(fields["id"]) == event["seq"]
                    yield fields.pop("event"), event

        async with self.stream("GET", f"/runs/{id}/events", headers=headers) as response:
            assert response.headers["content-type"] == "text/event-stream"
            yield parse(response.aiter_lines())

    def socket(self, **options):
        return connect(f"ws://{self.base_url.netloc.decode()}/ws", proxy=None, close_timeout=0.1, **options)

    def narrow_socket(self):
        """A connection that fills up soon if nobody reads it."""
        narrow = socket.socket()
        narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        narrow.connect((self.base_url.host, self.base_url.port))
        return narrow


@pytest.fixture
async def serve(tmp_path):
    """An engine behind uvicorn, in this process. Gives a client, which has the `engine` and the app's `site`."""
    async with AsyncExitStack() as stack:

        async def serve(*, allowed_origins=(), access=None, **settings):
            engine = await stack.enter_async_context(Engine(WORKFLOWS, tmp_path / "data", **settings))
            app = WebApp(engine.service, access, allowed_origins)
            [url] = await stack.enter_async_context(serving(app, stack.enter_context(bound("127.0.0.1", 0))))
            http = await stack.enter_async_context(Http(url))
            http.engine, http.site = engine, app.site
            return http

        yield serve


@pytest.fixture
async def http(serve):
    return await serve()


def problem(response):
    """Its status and code, once it is known to be a whole problem document."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    body = response.json()
    assert body["status"] == response.status_code and body["title"] and body["detail"]
    return body["status"], body["code"]


async def ask(ws, op, topic, **more):
    """Send a frame. Returns the messages that came before its answer, and the answer."""
    await ws.send(json.dumps({"op": op, "topic": topic, "ref": 7, **more}))
    messages = []
    while (frame := json.loads(await ws.recv()))["op"] == "message":
        messages.append(frame)
    assert frame["ref"] == 7
    return messages, frame
