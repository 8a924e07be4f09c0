"""One connection: the bridge's client, with what a caller needs besides, such as WebSocket."""

from __future__ import annotations

import asyncio
import ssl
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote, urlsplit

import aiomqtt

from ..bridge.client import WRONG_LOGIN, Client, Peer
from ..bridge.options import BridgeOptions
from ..runtime.errors import Code, Rejected, SetupError
from ..topics.framing import PUBACK, write_publish

NOT_AUTHORIZED = 0x87

_SCHEMES = {"mqtt": ("mqtt", 1883), "mqtts": ("mqtts", 8883), "ws": ("mqtt", 80), "wss": ("mqtts", 443)}


@dataclass(frozen=True, kw_only=True)
class Endpoint(BridgeOptions):
    shown: str
    tls: ssl.SSLContext | None
    websocket_path: str | None

    @classmethod
    def parse(cls, text: str, username: str | None, password: str | None, tls: ssl.SSLContext | None) -> Endpoint:
        """No error quotes the URL, which may hold a password."""
        try:
            url = urlsplit(text)
            scheme, usual_port = _SCHEMES[url.scheme]
            port, is_websocket = url.port or usual_port, url.scheme != scheme
            path = url.path + (f"?{url.query}" if url.query else "")
            if not url.hostname or url.fragment or "@" in path or (path.strip("/") and not is_websocket):
                raise ValueError
        except (KeyError, ValueError):
            raise SetupError(
                "the URL must be mqtt://[USER[:PASSWORD]@]HOST[:PORT], or the same with mqtts, ws or wss; "
                "percent-encode the login, or pass it as username= and password="
            ) from None
        if tls is not None and scheme == "mqtt":
            raise SetupError(f"{url.scheme}:// is not encrypted; use {url.scheme}s:// with tls=")
        user = username or unquote(url.username or "") or None
        if password is None and url.password is not None:
            password = unquote(url.password)
        if password and not user:
            raise SetupError("the password needs a user name")
        place = f"[{url.hostname}]:{port}" if ":" in url.hostname else f"{url.hostname}:{port}"
        return cls(
            url=f"{scheme}://{place}",
            user=user,
            password=password,
            protocol="3.1.1",
            shown=f"{url.scheme}://{place}",
            tls=tls,
            websocket_path=(path or "/mqtt") if is_websocket else None,
        )

    def __str__(self) -> str:
        return self.shown

    def tls_context(self) -> ssl.SSLContext | None:
        return self.tls or super().tls_context()


class Wire(Client):
    def __init__(self, endpoint: Endpoint, client_id: str, peer: Peer) -> None:
        super().__init__(endpoint, client_id, None, peer)
        self._endpoint = endpoint
        self._unwritten: list[bytes] = []
        if endpoint.websocket_path:
            self._paho.transport = "websockets"
            self._paho.ws_set_options(endpoint.websocket_path)

    def publish(self, topic: str, payload: bytes) -> None:
        """All that is published in one turn of the loop is written at once."""
        if not self._unwritten:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unwritten.append(write_publish(0, topic, b"", None, payload))

    def subscribe_all(self, filters: list[str]) -> int:
        packet_id: int = self._paho.subscribe([(topic_filter, 0) for topic_filter in filters])[1]
        self._paho.loop_write()
        return packet_id

    def unsubscribe_all(self, filters: list[str]) -> None:
        self._paho.unsubscribe(filters)

    def _flush(self) -> None:
        packets, self._unwritten = self._unwritten, []
        self.write(b"".join(packets))

    def _read(self) -> None:
        if self._endpoint.websocket_path:  # paho's WebSocket stands in for a socket, but takes no options.
            websocket = self._paho.socket()
            websocket.setsockopt, websocket.getsockopt = websocket._socket.setsockopt, websocket._socket.getsockopt
        super()._read()

    def _explain(self, error: aiomqtt.MqttError) -> Exception:
        if getattr(getattr(error, "rc", None), "value", None) in WRONG_LOGIN:
            return Rejected(Code.FORBIDDEN, f"{self._endpoint} refused the login; check the user name and password")
        return error


class _Witness:
    """A peer that waits for one acknowledgement."""

    def __init__(self) -> None:
        self.reason: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()

    def received(self, first: int, body: bytes) -> None:
        if first == PUBACK and not self.reason.done():
            self.reason.set_result(body[2:3])

    def connected(self, *_: Any) -> None:
        pass

    replied = connected

    def new_packet_id(self) -> int:
        return 1


async def is_forbidden(endpoint: Endpoint, client_id: str, topic: str, payload: bytes, seconds: float) -> bool:
    """Publish over MQTT 5, whose acknowledgement gives a reason. With 3.1.1, a broker's ACL drops in silence."""
    witness = _Witness()
    wire = Wire(replace(endpoint, protocol="5"), client_id, witness)
    with suppress(aiomqtt.MqttError, Rejected, TimeoutError):
        async with asyncio.timeout(seconds), wire.connection():
            wire.write(write_publish(1 << 1, topic, b"\0\1", b"", payload))
            return await witness.reason == bytes([NOT_AUTHORIZED])
    return False
