"""What all connections share."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ...packets.codes import Reason
from ...packets.publish import PublishPacket
from ...runtime.model.records import Caller
from ...runtime.model.tags import tag_texts
from ...runtime.model.tracing import with_trace
from ...topics.access import Access, Revoking
from ...topics.service import Service
from ...topics.workers.channel import WorkerChannel
from .intake import Intake
from .limits import CLOSING_SECONDS, Limits
from .link import PacketLink, Turns
from .message import ApplicationMessage, expiry_time
from .observer import Observer
from .pending_acks import Backlog
from .resources import Resources
from .retained import RetainedMessages
from .session_store import SessionKey, SessionStore
from .sessions import Sessions
from .subscriptions import Subscriptions
from .wills import DelayedWills

BROKER = Caller(None, None, "mqtt")


@dataclass(slots=True)
class ListenerLoad:
    max_connections: int  # 0 or less means any number.
    connections: int = 0


class MqttBroker(Resources):
    def __init__(
        self,
        service: Service,
        access: Access,
        observer: Observer,
        limits: Limits,
        session_expiry_seconds: float | None,
    ) -> None:
        runtime = service.runtime
        store, now = SessionStore(runtime), runtime.clock.steady
        retained = RetainedMessages(store, now, limits.max_retained_bytes)
        super().__init__(service, access, observer, limits, store, retained, now)
        self.max_message_bytes = runtime.settings.max_message_bytes
        self.turns = Turns()
        self.intake = Intake()
        self.backlog = Backlog(lambda: runtime.failure is not None)
        self.subscriptions = Subscriptions(self)
        self.sessions = Sessions(self, self.subscriptions, session_expiry_seconds)
        self.wills = DelayedWills(store, self._publish_delayed_will)
        self.workers = WorkerChannel(runtime, self.subscriptions.route_at_qos_0)
        self.connections: set[PacketLink] = set()  # Connections with an open socket.
        self.handshaking: set[Callable[[], None]] = set()  # Each aborts a handshake of TLS or WebSocket.
        self.stopping = False
        self.received_messages = 0
        # Connections with packets or a will to handle, also after their socket has closed.
        self._unfinished: set[PacketLink] = set()
        self._all_closed = asyncio.Event()

    async def restore(self) -> None:
        """Call before the engine opens, which sends what its outbox still holds."""
        await self.retained.restore()
        await self.sessions.restore()
        await self.wills.restore()
        if isinstance(self.access, Revoking):  # The ACL may have changed while the broker was down.
            self.revoke(self.access, set())

    async def stop_reading(self) -> None:
        """Take nothing new, and acknowledge what was taken. No will is sent, since no device has failed."""
        self.stopping = True
        self.workers.close()
        self.wills.close()
        for connection in self._unfinished:
            connection.abandon()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.store.synced(), CLOSING_SECONDS)

    async def close(self) -> None:
        self.wills.close()
        self.sessions.close()
        self._all_closed.clear()
        for connection in list(self.connections):
            connection.drop("the broker is stopping", Reason.SERVER_SHUTTING_DOWN)
            connection.close()
        if self.connections:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._all_closed.wait(), 1)
        for abort in list(self.handshaking):
            abort()
        for connection in list(self.connections):
            connection.transport.abort()

    def admit(self, connection: PacketLink) -> None:
        self.connections.add(connection)
        self._unfinished.add(connection)
        connection.finished.add_done_callback(lambda _: self._unfinished.discard(connection))

    def forget(self, connection: PacketLink) -> None:
        self.connections.discard(connection)
        if not self.connections:
            self._all_closed.set()

    def revoke(self, access: Revoking, deleted_users: set[str]) -> None:
        """The logins or the ACL have changed. Messages need nothing here, since each is checked as it leaves."""
        self.wills.withdraw(
            lambda key, topic: key[0] in deleted_users or access.rules_out(*key, topic, publishing=True)
        )
        for session in list(self.sessions.by_key.values()):
            connection, principal = session.connection, session.principal
            if session.key[0] in deleted_users:
                self.sessions.end(session)
            if connection is not None and principal is not None and access.is_revoked(principal):
                connection.drop("its login has been deleted, or has a new password", Reason.NOT_AUTHORIZED)
                connection.close()

    def too_large(self, size: int) -> str:
        return f"a message of {size:,} bytes is over the limit of {self.max_message_bytes:,} (max_message_bytes)"

    def message_of(self, packet: PublishPacket) -> ApplicationMessage:
        expires_at = None if packet.expiry_seconds is None else expiry_time(self.now(), packet.expiry_seconds)
        return ApplicationMessage(packet.topic, packet.payload, packet.qos, expires_at, False, False, packet.properties)

    def retain(self, message: ApplicationMessage) -> None:
        self.retained.keep(message)
        self.observer.retained(message)

    def broadcast(self, message: ApplicationMessage, retain: bool = False, caller: Caller = BROKER) -> None:
        """Publish without a connection. That can give commands, but like a client it cannot forge events."""
        topic, payload, properties = message.topic, message.payload, message.read_properties()
        if self.stopping:
            return
        if self.service.owns(topic):
            self.service.command(
                topic,
                payload,
                with_trace(caller, properties),
                None,
                records=self.store.take(),
                waited=0,
                tags=tag_texts(properties.user_properties) if properties else (),
            )
            return
        if topic.startswith(self.workers.stem):
            self.workers.receive(topic, payload, caller)
            return
        if retain:
            self.retain(message)
        self.subscriptions.route(message, retain)
        if self.service.wants(topic, payload, message.read_properties):
            self.service.message(
                topic, payload, caller, None, records=self.store.take(), waited=0, properties=properties
            )

    def _publish_delayed_will(self, key: SessionKey, will: PublishPacket) -> None:
        self.received_messages += 1
        if self.observer.sees_messages:
            self.observer.published(key[1], will, allowed=True)
        message, caller = self.message_of(will), Caller(key[1], key[0], "mqtt")
        message.reply_only_to = caller if self.access.restricts_topics else None  # The ACL needs a login to answer.
        self.broadcast(message, will.retain, caller)
