"""What all connections share."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from ...runtime.core import Runtime
from ...runtime.store.records import Caller
from ...topics.access import Access
from ...topics.service import Service
from .connection import Connection
from .ledger import Ledger
from .limits import CLOSING_SECONDS, Limits
from .link import Flusher
from .observer import Observer
from .receipts import Backlog
from .retained import Retained, RetainedMessages
from .sessions import Sessions

BROKER = Caller(None, None, "mqtt")


@dataclass(slots=True)
class Listener:
    max_connections: int  # 0 or less means any number.
    connections: int = 0


class Hub:
    def __init__(
        self,
        runtime: Runtime,
        service: Service,
        access: Access,
        observer: Observer,
        limits: Limits,
        session_expiry_seconds: float | None,
    ) -> None:
        self._runtime = runtime
        self.service = service
        self.access = access
        self.observer = observer
        self.limits = limits
        self.max_message_bytes = runtime.settings.max_message_bytes
        self.now = runtime.clock.steady
        self.flusher = Flusher()
        self.ledger = Ledger(runtime)
        self.backlog = Backlog()
        self.retained = RetainedMessages(self.ledger, self.now, limits.max_retained_bytes)
        self.sessions = Sessions(self, session_expiry_seconds)
        self.connections: set[Connection] = set()
        self.handshaking: set[asyncio.Transport] = set()  # WebSockets that are not connections yet.
        self.stopping = False
        self.received_messages = 0
        self.dropped_messages = 0
        self._all_closed = asyncio.Event()

    async def restore(self) -> None:
        """Call before the engine opens, which sends what its outbox still holds."""
        await self.retained.restore()
        await self.sessions.restore()

    async def stop_reading(self) -> None:
        """Take nothing new, and acknowledge what was taken. No will is sent, since no device has failed."""
        self.stopping = True
        for connection in self.connections:
            connection.abandon()
        committed = asyncio.Event()
        self.ledger.then(committed.set)
        with suppress(TimeoutError):
            await asyncio.wait_for(committed.wait(), CLOSING_SECONDS)

    async def close(self) -> None:
        self.sessions.close()
        self._all_closed.clear()
        for connection in list(self.connections):
            connection.close()
        if self.connections:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._all_closed.wait(), 1)
        for transport in [*self.handshaking, *(connection.transport for connection in self.connections)]:
            transport.abort()

    def forget(self, connection: Connection) -> None:
        self.connections.discard(connection)
        if not self.connections:
            self._all_closed.set()

    @property
    def store_is_failing(self) -> bool:
        return self._runtime.pump.failure is not None

    def too_large(self, size: int) -> str:
        return f"a message of {size:,} bytes is over the limit of {self.max_message_bytes:,} (max_message_bytes)"

    def retain(self, message: Retained) -> None:
        self.retained.keep(message)
        self.observer.retained(message)

    def broadcast(self, topic: str, payload: bytes, qos: int) -> None:
        """Publish for another plugin. It can give commands, but like a client it cannot forge events."""
        if self.stopping:
            return
        if self.service.owns(topic):
            self.service.command(topic, payload, BROKER, None)
            return
        self.sessions.route(topic, payload, qos)
        if self.service.wants(topic, payload):
            self.service.message(topic, payload, BROKER, None, notes=self.ledger.take())
