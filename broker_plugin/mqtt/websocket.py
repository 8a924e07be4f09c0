"""MQTT over WebSocket (section 6 of the specification)."""

import asyncio
import logging
from collections.abc import Sequence
from http import HTTPStatus
from time import monotonic
from typing import Any, cast

from websockets import CloseCode, Request, Subprotocol
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.server import ServerProtocol

from ...packets.publish import MAX_PUBLISH_HEAD_BYTES
from ...topics.access import origin_allowed
from .broker import ListenerLoad, MqttBroker
from .connection import Connection
from .intake import SilenceTimer
from .limits import CLOSING_SECONDS
from .link import BATCH_BYTES, log

# The library logs a traceback for each port scan or failed handshake.
library_log = logging.getLogger("mqttflow.broker.websockets")
library_log.setLevel(logging.CRITICAL)

SUBPROTOCOLS = [Subprotocol("mqtt"), Subprotocol("mqttv3.1")]


class WebSocketTransport(asyncio.Protocol, asyncio.Transport):
    """The protocol of a socket, and the transport of the connection inside it.

    It keeps no queue of frames, so what a client has sent is either in the socket or with its connection.
    """

    # These are set when the socket is made.
    _socket: asyncio.Transport
    _timer: SilenceTimer | asyncio.TimerHandle

    def __init__(self, broker: MqttBroker, listener: ListenerLoad, allowed_origins: Sequence[str]) -> None:
        super().__init__()
        self._broker = broker
        self._listener = listener
        self._allowed_origins = allowed_origins
        self._max_frame_bytes = broker.max_message_bytes + MAX_PUBLISH_HEAD_BYTES + BATCH_BYTES
        self._protocol = ServerProtocol(subprotocols=SUBPROTOCOLS, max_size=self._max_frame_bytes, logger=library_log)
        self._connection: Connection | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._broker.handshaking.add(self.abort)
        opened_at = monotonic()
        self._timer = SilenceTimer(
            self._broker.intake, self._broker.limits.connect_timeout, lambda: opened_at, self.abort
        )

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._broker.handshaking.discard(self.abort)
        if self._connection is not None:
            self._connection.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        protocol, payloads, has_text = self._protocol, [], False
        protocol.receive_data(data)
        for event in protocol.events_received():
            if not isinstance(event, Frame):
                self._answer(cast(Request, event))
            elif event.opcode is Opcode.TEXT:
                has_text = True
            elif event.opcode in (Opcode.BINARY, Opcode.CONT) and not has_text:
                payloads.append(event.data)
        if (connection := self._connection) is not None:
            connection.data_received(b"".join(payloads))
            if has_text:  # [6.0.0-1]
                connection.drop("it sent a text frame, and MQTT travels in binary frames")
            elif protocol.close_sent is not None and protocol.close_sent.code == CloseCode.MESSAGE_TOO_BIG:
                connection.drop(f"it sent a frame of more than {self._max_frame_bytes:,} bytes (max_message_bytes)")
        if protocol.close_expected() or protocol.handshake_exc is not None:
            self.close()
        elif connection is None or connection.writable:
            self._send()
        else:
            protocol.data_to_send()  # A client that does not read gets no pongs.

    def pause_writing(self) -> None:
        if self._connection is not None:
            self._connection.pause_writing()

    def resume_writing(self) -> None:
        if self._connection is not None:
            self._connection.resume_writing()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._socket.get_extra_info(name, default)

    def get_read_buffer_size(self) -> int:
        """What has arrived and is not passed on yet: part of a frame, and what TLS has not decrypted."""
        undecrypted: int = getattr(self._socket, "get_read_buffer_size", int)()
        return len(self._protocol.reader.buffer) + undecrypted

    def pause_reading(self) -> None:
        self._socket.pause_reading()

    def resume_reading(self) -> None:
        self._socket.resume_reading()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if data:
            self._protocol.send_binary(bytes(data))
            self._send()

    def is_closing(self) -> bool:
        return self._protocol.state is not State.OPEN or self._socket.is_closing()

    def close(self) -> None:
        if self._socket.is_closing():
            return
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
        self._send()
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(CLOSING_SECONDS, self.abort)
        self._socket.close()

    def abort(self) -> None:
        self._socket.abort()

    def _send(self) -> None:
        if (data := b"".join(self._protocol.data_to_send())) and not self._socket.is_closing():
            self._socket.write(data)

    def _answer(self, request: Request) -> None:
        protocol, headers = self._protocol, request.headers
        origin, host = (", ".join(headers.get_all(name)) or None for name in ("Origin", "Host"))
        if origin_allowed(origin, host, self.get_extra_info("sockname")[0], self._allowed_origins):
            response = protocol.accept(request)
        else:
            log.warning("Refused a WebSocket from a page at %.200r; if it is yours, add it to allowed_origins", origin)
            response = protocol.reject(HTTPStatus.FORBIDDEN, "Pages from this origin may not connect.\n")
        if response.status_code in (HTTPStatus.BAD_REQUEST, HTTPStatus.UPGRADE_REQUIRED):
            address = (self.get_extra_info("peername") or ("a client",))[0]
            log.warning("Refused a request from %s: it must open a WebSocket with the subprotocol 'mqtt'", address)
        protocol.send_response(response)
        if protocol.state is State.OPEN:
            self._timer.cancel()
            self._broker.handshaking.discard(self.abort)
            self._connection = Connection(self._broker, self._listener)
            self._connection.connection_made(self)
        else:
            self.close()
