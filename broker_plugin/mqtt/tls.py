"""A TLS handshake under our own timeout. The event loop's would blame a client for a pause of this process."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import cast

from .broker import MqttBroker
from .intake import SilenceTimer

NEVER_SECONDS = 10**7


class TlsHandshake(asyncio.Protocol):
    """Takes the socket from a plain listener before anything is read, and opens it again with TLS."""

    _task: asyncio.Task[None]  # Set when the socket is made.

    def __init__(self, broker: MqttBroker, context: ssl.SSLContext, protocol: Callable[[], asyncio.Protocol]) -> None:
        self._broker = broker
        self._context = context
        self._protocol = protocol

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        try:
            accepted: socket.socket = transport.get_extra_info("socket").dup()
        except OSError:  # No descriptor is left, or the client has gone.
            return
        finally:
            cast(asyncio.Transport, transport).abort()
        broker, intake, opened_at = self._broker, self._broker.intake, monotonic()
        seconds = broker.limits.connect_timeout
        timer = SilenceTimer(intake, seconds, lambda: max(opened_at, intake.awake_since), self.abort)

        def end(_: object) -> None:
            timer.cancel()
            broker.handshaking.discard(self.abort)

        self._task = asyncio.Task(self._shake_hands(accepted))
        self._task.add_done_callback(end)
        broker.handshaking.add(self.abort)

    def abort(self) -> None:
        self._task.cancel()

    async def _shake_hands(self, accepted: socket.socket) -> None:
        with suppress(OSError):  # A failed handshake is not logged, since every port scan makes one.
            await asyncio.get_running_loop().connect_accepted_socket(
                self._protocol, accepted, ssl=self._context, ssl_handshake_timeout=NEVER_SECONDS
            )
