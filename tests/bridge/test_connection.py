"""What a broker says in CONNACK, and how it can fail."""

import asyncio
import socket
import struct
from contextlib import asynccontextmanager, closing, suppress
from unittest import mock

import pytest
import uvloop

from mqttflow.bridge import connection
from mqttflow.bridge.connection import BrokerConnection, Disconnected, HungUp
from mqttflow.bridge.options import BridgeOptions
from mqttflow.cli.bridged import running_bridge
from mqttflow.runtime.errors import SetupError
from mqttflow.runtime.settings import Settings
from tests.support.mosquitto import Mosquitto
from tests.support.mqtt import packet, publish_packet

from .waits import APP


def connack(properties=b"", reason=0):
    return packet(0x20, bytes((0, reason, len(properties))) + properties)


@asynccontextmanager
async def serving(play):
    """Yields the options for a broker that reads a CONNECT and then does `play(connect, reader, writer)`."""

    async def serve(reader, writer):
        with closing(writer), suppress(OSError):
            await play(await reader.read(1024), reader, writer)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield BridgeOptions(url=f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}")


async def test_a_broker_that_hangs_up_right_after_connack_is_tried_again(tmp_path):
    hang_ups = [connack(), b"", connack() + packet(0xE0, b"\x89")]

    async def carry(reader, writer):
        with closing(writer):
            while data := await reader.read(2**16):
                writer.write(data)

    async def play(login, reader, writer):
        if hang_ups:
            return writer.write(hang_ups.pop())
        far_reader, far = await asyncio.open_connection("127.0.0.1", broker.port)
        far.write(login)
        return await asyncio.gather(carry(reader, far), carry(far_reader, writer))

    with Mosquitto(tmp_path) as broker:
        async with serving(play) as options, running_bridge(APP, tmp_path / "data", Settings(), options) as service:
            assert (hang_ups, await service.runtime.newest_rejections()) == ([], [])


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (connack(b"\x25\x00"), "retained messages"),
        (connack(b"\x28\x00"), "wildcards"),
        (connack(b"\x24\x00"), "QoS 1"),
        (connack(reason=0x9B), "QoS 1"),
        (connack(reason=0x85), "client id"),
        (packet(0x20, b"\x00\x01"), "--broker-protocol"),
    ],
)
async def test_a_broker_that_lacks_what_the_bridge_needs_stops_the_start(tmp_path, answer, why):
    async def play(login, reader, writer):
        writer.write(answer)
        await reader.read()

    async with serving(play) as options:
        with pytest.raises(SetupError, match=why):
            async with running_bridge(APP, tmp_path / "data", Settings(), options):
                pass


async def test_the_brokers_keep_alive_is_obeyed(monkeypatch):
    monkeypatch.setattr(connection, "KEEP_ALIVE_SECONDS", 600)
    sent = asyncio.Queue()

    async def play(login, reader, writer):
        writer.write(connack(b"\x13\x00\x01"))
        sent.put_nowait(await reader.read(2))

    async with serving(play) as options, BrokerConnection(options, "id", None, mock.Mock()).opened():
        assert await asyncio.wait_for(sent.get(), 15) == b"\xc0\x00"


@pytest.mark.parametrize(
    ("answer", "why"), [(connack(b"\x13\x00\x01"), "no longer answers"), (b"HTTP/1.1 400", "does not speak MQTT")]
)
async def test_a_broker_that_falls_silent_or_is_none_is_given_up(monkeypatch, answer, why):
    monkeypatch.setattr(connection, "SILENT_PINGS", 1)

    async def play(login, reader, writer):
        writer.write(answer)
        await reader.read()

    async with serving(play) as options:
        with pytest.raises(Disconnected, match=why):
            async with (client := BrokerConnection(options, "id", None, mock.Mock())).opened():
                await client.until_lost()


def test_a_reset_that_arrives_behind_data_is_noticed_at_once():
    async def play(listener):
        async def accept():
            broker, _ = await loop.sock_accept(listener)
            await loop.sock_recv(broker, 1024)
            broker.send(b"\x20\x02\x00\x00")
            return broker

        loop, peer = asyncio.get_running_loop(), mock.Mock()
        accepting = asyncio.create_task(accept())
        url = f"mqtt://127.0.0.1:{listener.getsockname()[1]}"
        client = BrokerConnection(BridgeOptions(url=url, protocol="3.1.1"), "id", None, peer)
        with pytest.raises(HungUp):
            async with asyncio.timeout(10), client.opened():  # Sooner than a keep-alive would tell.
                broker = await accepting
                broker.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                broker.send(publish_packet("last", b"words", qos=0))
                broker.close()
                await client.until_lost()
        peer.received.assert_called_once()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        uvloop.run(play(listener))
