"""MQTT over WebSocket (section 6 of the specification)."""

import asyncio
import logging
import ssl
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus

from websockets import CloseCode, ConnectionClosed, Request, Response, Subprotocol
from websockets.asyncio.server import Server, ServerConnection, serve

from ...topics.access import origin_allowed
from . import wire
from .connection import Connection
from .hub import Hub, Listener
from .link import BATCH_BYTES, log
from .streams import StreamTransport

# The library logs a traceback for each port scan or failed handshake.
library_log = logging.getLogger("mqttflow.broker.websockets")
library_log.setLevel(logging.CRITICAL)


async def serve_websocket(
    hub: Hub,
    listener: Listener,
    host: str | None,
    port: int,
    tls: ssl.SSLContext | None,
    allowed_origins: Sequence[str],
    backlog: int,
) -> Server:
    max_frame_bytes = hub.max_message_bytes + wire.MAX_PUBLISH_HEAD_BYTES + BATCH_BYTES

    class Socket(ServerConnection):
        """The library's server does not stop before every handshake has ended, so the hub must end them."""

        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            super().connection_made(transport)
            hub.handshaking.add(self.transport)

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            hub.handshaking.discard(self.transport)

    def check_origin(socket: ServerConnection, request: Request) -> Response | None:
        origin = request.headers.get("Origin")
        if origin_allowed(origin, request.headers.get("Host"), socket.local_address[0], allowed_origins):
            return None
        log.warning("Refused a WebSocket from a page at %.200r; if it is yours, add it to allowed_origins", origin)
        return socket.respond(HTTPStatus.FORBIDDEN, "Pages from this origin may not connect.\n")

    def report_refusal(socket: ServerConnection, request: Request, response: Response) -> None:
        if response.status_code in (HTTPStatus.BAD_REQUEST, HTTPStatus.UPGRADE_REQUIRED):
            log.warning(
                "Refused a request from %s: it must open a WebSocket with the subprotocol 'mqtt'",
                socket.remote_address[0],
            )

    async def run(socket: ServerConnection) -> None:
        hub.handshaking.discard(socket.transport)
        connection = Connection(hub, listener)

        async def receive() -> bytes:
            try:
                async for frame in socket:
                    if isinstance(frame, str):  # [6.0.0-1]
                        connection.drop("it sent a text frame, and MQTT travels in binary frames")
                        break
                    if frame:
                        return frame
            except ConnectionClosed as closed:
                if closed.sent is not None and closed.sent.code == CloseCode.MESSAGE_TOO_BIG:
                    connection.drop(f"it sent a frame of more than {max_frame_bytes:,} bytes (max_message_bytes)")
            return b""

        async def send(data: bytes) -> None:
            with suppress(ConnectionClosed):
                await socket.send(data)

        facts = {name: socket.transport.get_extra_info(name) for name in ("peername", "ssl_object")}
        await StreamTransport(facts).run(connection, receive, send)
        if socket.transport.get_write_buffer_size():  # A closing handshake would wait for a client that is stuck.
            socket.transport.abort()

    return await serve(
        run,
        host,
        port,
        create_connection=Socket,
        ssl=tls,
        backlog=backlog,
        subprotocols=[Subprotocol("mqtt"), Subprotocol("mqttv3.1")],  # The second, to be told why it is refused.
        process_request=check_origin,
        process_response=report_refusal,
        open_timeout=hub.limits.connect_timeout,
        close_timeout=1,
        ping_interval=None,  # MQTT has its own keep-alive.
        compression=None,
        max_size=max_frame_bytes,
        max_queue=4,
        logger=library_log,
    )
