"""What the broker keeps for one client: its subscriptions, and the messages on their way to it."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from ...runtime.settings import MIB
from ...topics.access import Principal
from ...topics.framing import write_publish
from . import wire
from .ledger import Space
from .limits import WINDOW_BYTES, WINDOW_MESSAGES
from .link import log
from .queues import Delivery, Queue, Stage
from .snapshots import Snapshots

if TYPE_CHECKING:
    from .connection import Connection
    from .hub import Hub

CHECKS_PER_TURN = 128


class Session:
    def __init__(self, hub: Hub, user: str | None, client_id: str, *, persistent: bool) -> None:
        self._hub = hub
        self._checked = hub.access.restricts_topics
        self.key = (user, client_id)
        self.persistent = persistent
        self.principal: Principal | None = None
        self.connection: Connection | None = None
        self.subscriptions: dict[str, int] = {}
        self.received: dict[bytes, bool] = {}  # QoS 2 packet ids awaiting PUBREL, and whether each is stored.
        self.snapshots: Snapshots | None = None
        self.expiry: asyncio.TimerHandle | None = None
        self._queue = Queue(hub.limits, self._lose)
        self._window: dict[bytes, Delivery] = {}
        self._window_bytes = 0
        self._count = 0
        self._reported: tuple[bool, ...] = ()  # The values of `from_workflow` whose loss has been logged.
        self._checking: asyncio.Task[None] | None = None

    @property
    def has_room(self) -> bool:
        """Whether a retained message can join the queue without crowding out anything."""
        limits = self._hub.limits
        few = self._queue.length < min(CHECKS_PER_TURN, limits.max_queued_messages // 2)
        small = self._queue.size < min(MIB, limits.max_queued_bytes // 2)
        return self.connection is not None and (not self._queue.length or (few and small))

    def attach(self, connection: Connection, principal: Principal) -> None:
        """What was never acknowledged goes first, with its packet id and in its order [4.4.0-1, 4.6.0-1]."""
        self.connection, self.principal = connection, principal
        self._queue.put_back(self._window.values())
        self._window.clear()
        self._window_bytes = 0
        self.resume()

    def restore(self, delivery: Delivery) -> None:
        delivery.unsynced = False
        self._count = delivery.number + 1
        if delivery.stage is Stage.RELEASED:
            self._window[delivery.packet_id] = delivery
            self._window_bytes += delivery.size
        else:
            delivery.stage = Stage.SENT
            self._queue.append(delivery)

    def discard(self) -> None:
        for delivery in self._window.values():
            self._forget(delivery)
        self._window.clear()
        while self._queue.length:
            self._forget(self._queue.take())
        for packet_id in list(self.received):
            self.release_received(packet_id)
        if self.snapshots is not None:
            self.snapshots.cancel()

    def store_received(self, packet_id: bytes) -> None:
        if self.persistent:
            self.received[packet_id] = True
            self._hub.ledger.put(Space.RECEIVED, (*self.key, int.from_bytes(packet_id)), True)

    def release_received(self, packet_id: bytes) -> bool:
        """Free a packet id for a new message. True if that has to reach the disk."""
        stored = self.received.pop(packet_id, False)
        if stored:
            self._hub.ledger.delete(Space.RECEIVED, (*self.key, int.from_bytes(packet_id)))
        return stored

    def offer(
        self, topic: str, payload: bytes, qos: int, expires_at: int | None, retain: bool, from_workflow: bool
    ) -> None:
        if self.snapshots is not None and not retain:
            self.snapshots.supersede(topic)
        connection = self.connection
        delivery = Delivery(topic, payload, qos, retain, expires_at, len(topic) + len(payload))
        if qos:
            delivery.number = self._count
            self._count += 1
            delivery.from_workflow = from_workflow
            # A retained message can be read again. But a QoS 2 id that a crash forgot would be given out twice.
            if self.persistent and (qos == 2 or not retain):
                self._store(delivery)
        elif connection is None:
            return
        if connection is None or self._queue.length or self._checked or not self._fits(connection, delivery):
            self._queue.append(delivery)
            self._drain()
        else:
            self._send(connection, delivery)

    def acknowledged(self, packet_id: bytes) -> None:
        """PUBACK or PUBCOMP came."""
        if (delivery := self._window.pop(packet_id, None)) is not None:
            self._window_bytes -= delivery.size
            if delivery.stored:
                self._forget(delivery)
            if self._queue.length or self.snapshots is not None:
                self.resume()

    def taken(self, packet_id: bytes) -> None:
        """PUBREC came."""
        delivery = self._window.get(packet_id)
        if delivery is not None and delivery.qos == 2 and not delivery.unsynced:
            delivery.stage = Stage.RELEASED
            if delivery.stored:
                self._store(delivery)
            else:
                self._synced(delivery)

    def resume(self) -> None:
        self._drain()
        if self.snapshots is not None:
            self.snapshots.advance()

    def _store(self, delivery: Delivery) -> None:
        delivery.stored = True
        self._hub.ledger.put(Space.DELIVERIES, (*self.key, delivery.number), delivery)
        if delivery.qos == 2:
            delivery.unsynced = True
            self._hub.ledger.then(partial(self._synced, delivery))

    def _synced(self, delivery: Delivery) -> None:
        delivery.unsynced = False
        if self._window.get(delivery.packet_id) is not delivery:
            self.resume()
        elif self.connection is not None:
            self.connection.send(wire.PUBREL_HEAD + delivery.packet_id)

    def _forget(self, delivery: Delivery) -> None:
        if delivery.stored:
            self._hub.ledger.delete(Space.DELIVERIES, (*self.key, delivery.number))

    def _lose(self, delivery: Delivery) -> None:
        self._forget(delivery)
        self._hub.dropped_messages += 1
        if delivery.from_workflow not in self._reported:
            self._reported += (delivery.from_workflow,)
            log.warning(
                "The queue of client %.200r is full, so it loses its oldest %s, the first on %.200r "
                "(max_queued_messages, max_queued_bytes)",
                self.key[1],
                "messages from workflows" if delivery.from_workflow else "messages",
                delivery.topic,
            )

    def _dequeue(self) -> Delivery:
        if self._queue.length == 1:
            self._reported = ()
        return self._queue.take()

    def _fits(self, connection: Connection, delivery: Delivery) -> bool:
        if not connection.writable or delivery.unsynced:
            return False
        window = self._window
        return not (delivery.qos and window) or (
            len(window) < WINDOW_MESSAGES and self._window_bytes < WINDOW_BYTES and delivery.packet_id not in window
        )

    def _ready(self) -> Connection | None:
        """The connection, if the first message in the queue can go out on it now."""
        connection = self.connection
        return connection if connection and self._queue.length and self._fits(connection, self._queue.first) else None

    def _drain(self) -> None:
        if not self._checked:
            while connection := self._ready():
                self._send(connection, self._dequeue())
        elif self._checking is None and self._ready():
            self._checking = asyncio.Task(self._drain_checked())

    async def _drain_checked(self) -> None:
        """The ACL is asked as a message leaves, so it also covers those queued under an older ACL."""
        may_receive = self._hub.access.may_receive
        for _ in range(CHECKS_PER_TURN):
            if not (connection := self._ready()) or self.principal is None:
                break
            delivery = self._queue.first
            try:
                allowed = delivery.stage is Stage.RELEASED or await may_receive(self.principal, delivery.topic)
            except wire.Violation as violation:  # The message stays in the queue, for the next connection.
                connection.drop(str(violation))
                connection.close()
                continue
            if self._ready() is connection and self._queue.first is delivery:
                self._dequeue()
                if allowed:
                    self._send(connection, delivery)
                else:
                    self._forget(delivery)
        self._checking = None
        self.resume()

    def _send(self, connection: Connection, delivery: Delivery) -> None:
        stage, qos, packet_id = delivery.stage, delivery.qos, b""
        if delivery.expires_at is not None and stage is not Stage.RELEASED and delivery.expires_at <= self._hub.now():
            self._forget(delivery)
            return
        if qos:
            packet_id = delivery.packet_id
            self._window[packet_id] = delivery
            self._window_bytes += delivery.size
        if stage is Stage.RELEASED:
            connection.send(wire.PUBREL_HEAD + packet_id)
        else:
            delivery.stage = Stage.SENT
            flags = (8 if stage else 0) | qos << 1 | delivery.retain
            connection.send(write_publish(flags, delivery.topic, packet_id, None, delivery.payload))
