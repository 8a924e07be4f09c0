"""aiomqtt, with a fast lane. Every use of its private parts, and of paho's, is in this file.

The library connects, logs in, encrypts, subscribes and keeps alive. But it spends several system calls, locks and
objects on each message, and acknowledges on receipt. So PUBLISH and its replies are taken out of the stream before
paho reads it, and are written many at a time.
"""

from __future__ import annotations

import asyncio
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from io import BytesIO
from typing import Any, Protocol

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from ..runtime.errors import SetupError
from ..topics.framing import PUBCOMP, PUBLISH, read_varint
from .options import PASSWORD_ADVICE, BridgeOptions

KEEP_ALIVE_SECONDS = 15
READ_BYTES = 256 * 1024
RECEIVE_MAXIMUM = 4096  # Unacknowledged messages are what one commit can carry.
NEVER_EXPIRES = 0xFFFF_FFFF
WRONG_VERSION, WRONG_LOGIN = 0x84, (0x86, 0x87)
CERTIFICATE_ALERTS = ("CERTIFICATE", "UNKNOWN_CA")

_QUICK_ACK = getattr(socket, "TCP_QUICKACK", None)

# The library reports by log what it also raises.
_library_log = logging.getLogger("mqttflow.bridge.aiomqtt")
_library_log.setLevel(logging.CRITICAL)


class Peer(Protocol):
    def connected(self, session_present: bool, properties: object) -> None: ...
    def received(self, first: int, body: bytes) -> None: ...
    def replied(self, packet_id: int, reasons: list[int]) -> None: ...
    def new_packet_id(self) -> int: ...


class Client:
    """Good for one connection. With a `will` topic, its session is persistent."""

    def __init__(self, options: BridgeOptions, client_id: str, will: str | None, peer: Peer) -> None:
        self._options = options
        self._peer = peer
        self._buffer = bytearray()
        self._read_error: OSError | None = None
        version: dict[str, Any] = {"protocol": aiomqtt.ProtocolVersion.V311, "clean_session": will is None}
        if options.protocol == "5":
            properties = new_properties(
                PacketTypes.CONNECT, ReceiveMaximum=RECEIVE_MAXIMUM, SessionExpiryInterval=NEVER_EXPIRES if will else 0
            )
            version = {"protocol": aiomqtt.ProtocolVersion.V5, "clean_start": will is None, "properties": properties}
        self._client = aiomqtt.Client(
            options.host,
            options.port,
            identifier=client_id,
            username=options.login_name,
            password=options.read_password(),
            tls_context=options.tls_context(),
            will=aiomqtt.Will(will, b"offline", qos=1, retain=True) if will else None,
            keepalive=KEEP_ALIVE_SECONDS,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
            logger=_library_log,
            **version,
        )
        paho: Any = self._client._client
        self._paho, self._receive, self._read_slowly = paho, paho._sock_recv, paho.loop_read
        self._on_connect = paho.on_connect
        paho.loop_read, paho._mid_generate, paho.on_connect = self._read, peer.new_packet_id, self._connected
        self._on_disconnect, paho.on_disconnect = paho.on_disconnect, self._disconnected
        paho.on_subscribe = paho.on_unsubscribe = self._replied

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[None]:
        """Raises `SetupError` for what trying again cannot mend, and otherwise `aiomqtt.MqttError`.

        Only a block that ends without an exception says goodbye. Otherwise the broker publishes the will.
        """
        entering = asyncio.ensure_future(self._client.__aenter__())
        try:
            try:
                await asyncio.shield(entering)  # It connects on a thread, which cannot be cancelled.
            except aiomqtt.MqttError as error:
                raise self._explain(error) from None
            yield
            await self._client.__aexit__(None, None, None)
        finally:
            self._paho._sock_close()
            entering.add_done_callback(self._clean_up)

    async def until_lost(self) -> None:
        """Raises `aiomqtt.MqttError`."""
        await anext(self._client.messages)  # No message reaches the library's queue.

    def subscribe(self, topic_filter: str | list[tuple[str, Any]], **how: Any) -> int:
        packet_id: int = self._paho.subscribe(topic_filter, **how)[1]
        return packet_id

    def unsubscribe(self, topic_filter: str | list[str]) -> int:
        packet_id: int = self._paho.unsubscribe(topic_filter)[1]
        return packet_id

    def write(self, packets: bytes) -> None:
        self._paho._packet_queue(PUBLISH, memoryview(packets), 0, 1)
        self._paho.loop_write()

    def _connected(self, paho: Any, userdata: Any, flags: Any, reason: Any, properties: Any) -> None:
        self._on_connect(paho, userdata, flags, reason, properties)
        if not reason.is_failure:
            # From here on paho is only called on the loop, so aiomqtt's detour for threads is not needed.
            add_writer = asyncio.get_running_loop().add_writer
            paho.on_socket_register_write = lambda _, __, sock: add_writer(sock.fileno(), paho.loop_write)
            self._peer.connected(flags.session_present, properties)

    def _disconnected(self, *details: Any) -> None:
        """The library would wait out its timeout for a CONNACK from a broker that has hung up."""
        self._on_disconnect(*details)
        if not self._client._connected.done():
            self._client._connected.set_exception(aiomqtt.MqttError(str(self._read_error or "the broker hung up")))

    def _replied(self, _: Any, __: Any, packet_id: int, reasons: list[Any], ___: Any) -> None:
        self._peer.replied(packet_id, [reason.value for reason in reasons])

    def _read(self) -> None:
        try:
            data = self._receive(READ_BYTES)
            if _QUICK_ACK:  # A broker that uses Nagle's algorithm would otherwise wait 40 ms to send the rest.
                self._paho.socket().setsockopt(socket.IPPROTO_TCP, _QUICK_ACK, 1)
        except BlockingIOError:
            return
        except OSError as error:
            self._read_error, data = error, b""
        if not data:
            self._pass_on(b"")
            return
        buffer, at, received = self._buffer, 0, self._peer.received
        buffer += data
        while at < len(buffer):
            try:
                size, start = read_varint(buffer, at + 1)
            except IndexError:
                break
            if (end := start + size) > len(buffer):
                break
            if PUBLISH <= buffer[at] <= PUBCOMP:
                received(buffer[at], bytes(buffer[start:end]))
            else:
                self._pass_on(bytes(buffer[at:end]))
            at = end
        del buffer[:at]
        # After a reset, uvloop calls this one last time and stops watching, though data may have hidden the error.
        if (sock := self._paho.socket()) and sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self._pass_on(b"")

    def _pass_on(self, packet: bytes) -> None:
        """Let paho read one packet, or with none, the end of the stream."""
        read: Callable[[int], bytes] = BytesIO(packet).read
        self._paho._sock_recv = read
        self._read_slowly()

    def _clean_up(self, entering: asyncio.Future[Any]) -> None:
        self._paho._sock_close()
        for future in (entering, self._client._disconnected):
            with suppress(asyncio.CancelledError, asyncio.InvalidStateError):
                future.exception()  # Or asyncio would log it as overlooked.

    def _explain(self, error: aiomqtt.MqttError) -> Exception:
        address, code = self._options.address, getattr(getattr(error, "rc", None), "value", None)
        if isinstance(cause := error.__context__, ssl.SSLCertVerificationError):
            return SetupError(f"{address} is not trusted: {cause.verify_message}; check the host and --broker-ca-file")
        for failure in (cause, self._read_error):  # In TLS 1.3 the refusal comes after the handshake.
            if isinstance(failure, ssl.SSLError) and any(word in str(failure.reason) for word in CERTIFICATE_ALERTS):
                return SetupError(f"{address} wants a client certificate that it trusts; check --broker-cert-file")
        if code in WRONG_LOGIN:
            return SetupError(f"{address} refused the login; pass --broker-user, and {PASSWORD_ADVICE}")
        if code == WRONG_VERSION:
            return SetupError(f"{address} does not speak MQTT {self._options.protocol}; change --broker-protocol")
        return error


def new_properties(packet_type: int, **values: int) -> Properties:
    properties = Properties(packet_type)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(properties, name, value)
    return properties
