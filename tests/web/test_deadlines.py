"""A signal that waits on the HTTP port through a pause wins over the timeout. Holding the loop is the pause."""

import asyncio
import json
import socket
import ssl
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from mqttflow import Engine, Workflow, on_query
from mqttflow.web.app import WebApp
from mqttflow.web.server import bound, serving
from tests.support.certificates import self_signed
from tests.support.polling import until

from . import conftest

TIMEOUT_SECONDS = 0.3


class Door(Workflow):
    async def run(self, ctx):
        try:
            await ctx.signal("closed", timeout=TIMEOUT_SECONDS)
        except TimeoutError:
            return "alarm"
        return "closed"

    @on_query("kind")
    def kind(self):
        return "door"


class SlowLogins:
    restricts_topics = True

    async def login(self, credentials):
        await asyncio.sleep(0.1)
        return SimpleNamespace(username="door")

    async def may_publish(self, principal, topic):
        await asyncio.sleep(0.01)
        return True


@pytest.fixture(autouse=True)
def only_doors(monkeypatch):
    monkeypatch.setattr(conftest, "WORKFLOWS", [Door])


def request(id, body=b"1", length=None):
    head = f"POST /runs/{id}/signals/closed HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\n"
    return f"{head}content-length: {length or len(body)}\r\n\r\n".encode() + body


def connect(http):
    return socket.create_connection((http.base_url.host, http.base_url.port))


def pause():
    time.sleep(TIMEOUT_SECONDS + 0.05)


async def doors(http, count):
    return await asyncio.gather(*(http.engine.start(Door) for _ in range(count)))


async def results(handles):
    return {await handle.result() for handle in handles}


@pytest.mark.parametrize("access", [None, SlowLogins()], ids=["anonymous", "slow logins"])
async def test_requests_on_connections_that_are_not_yet_accepted_win(serve, access):
    http = await serve(access=access)
    handles = await doors(http, 50)
    with ExitStack() as clients:
        for handle in handles:
            clients.enter_context(connect(http)).sendall(request(handle.id))
        pause()
        assert await results(handles) == {"closed"}


async def test_pipelined_requests_win(serve):
    http = await serve(access=SlowLogins())
    with connect(http) as client:
        handles = await doors(http, 10)
        client.sendall(b"".join(request(handle.id) for handle in handles))
        pause()
        assert await results(handles) == {"closed"}


async def test_frames_on_a_websocket_win(serve):
    http = await serve(access=SlowLogins())
    async with http.socket() as ws:
        handles = await doors(http, 10)
        for handle in handles:
            await ws.send(json.dumps({"op": "publish", "topic": f"workflows/{handle.id}/signal/closed", "payload": 1}))
        pause()
        assert await results(handles) == {"closed"}


async def test_a_start_that_waits_for_its_result_holds_no_timeout_up(http, monkeypatch):
    monkeypatch.setattr("mqttflow.web.runs.UNWATCHED_SECONDS", 60)
    assert (await http.post("/workflows/Door/runs?wait=20s")).json()["result"] == "alarm"


async def test_a_run_that_waits_for_its_reply_holds_no_timeout_up(http, monkeypatch):
    monkeypatch.setattr("mqttflow.web.replies.UNWATCHED_SECONDS", 60)
    assert (await http.post("/workflows/Door/run")).json() == {"result": "alarm"}


async def test_a_query_that_waits_for_its_replay_holds_no_timeout_up(http, monkeypatch):
    monkeypatch.setattr("mqttflow.web.replies.UNWATCHED_SECONDS", 60)
    await http.engine.run(Door, id="ended")
    replay, results = http.site.runtime.query_from_store, []

    async def after_a_timeout(id, query):
        results.append(await asyncio.wait_for(http.engine.run(Door), 20))
        return await replay(id, query)

    monkeypatch.setattr(http.site.runtime, "query_from_store", after_a_timeout)
    assert (await http.post("/runs/ended/queries/kind")).json() == {"result": "door"}
    assert results == ["alarm"]


async def test_clients_that_trickle_or_say_nothing_hold_no_timeout_up(http):
    with connect(http), connect(http) as trickler:
        [handle] = await doors(http, 1)
        trickler.sendall(request(handle.id, b"1", length=10_000))
        result = asyncio.ensure_future(handle.result())
        await until(lambda: trickler.send(b" ") and result.done())
        assert result.result() == "alarm"


async def test_a_client_whose_tls_handshake_the_pause_held_up_wins(tmp_path):
    cert, key = self_signed(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    trust = ssl.create_default_context(cafile=cert)

    def send(address, id):
        with trust.wrap_socket(socket.create_connection(address, 20), server_hostname="127.0.0.1") as client:
            client.sendall(request(id))
            client.recv(1000)

    with bound("127.0.0.1", 0) as sockets:
        async with Engine([Door], tmp_path / "data") as engine, serving(WebApp(engine.service), sockets, tls):
            handle = await engine.start(Door)
            sending = asyncio.get_running_loop().run_in_executor(None, send, sockets[0].getsockname(), handle.id)
            pause()
            assert await handle.result() == "closed"
            await sending
