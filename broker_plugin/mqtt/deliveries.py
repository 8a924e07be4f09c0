"""The messages on their way to one client: its queue, those that await its acknowledgement, and their rows on disk."""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import islice

from msgspec.structs import replace

from ...packets.codes import DUP, PUBREL, REFUSED, PacketError, Reason
from ...packets.properties import Property, write_property
from ...packets.publish import write_ack, write_failed_ack
from ...runtime.settings import MIB
from .limits import RESIDENT_BYTES, WINDOW_BYTES, WINDOW_MESSAGES
from .link import log
from .queues import Delivery, Queue, Stage
from .receiver import Receiver
from .resources import Resources
from .session_store import SessionKey, Space

CHECKS_PER_TURN = 128
_SENT, _RELEASED = Stage.SENT, Stage.RELEASED


class Deliveries:
    def __init__(self, resources: Resources, key: SessionKey, persistent: bool, on_room: Callable[[], None]) -> None:
        self._resources = resources
        self._store = resources.store
        self._checked = resources.access.restricts_topics
        self._key = key
        self._persistent = persistent
        self._on_room = on_room
        self.receiver: Receiver | None = None
        self.shares_served: set[str] = set()  # The shared subscriptions by which it got messages, also ended ones.
        self.queue = Queue(resources.limits, self._lose)
        self._window: dict[bytes, Delivery] = {}
        self._window_bytes = 0
        self._count = 0
        self._reported: tuple[str, ...] = ()  # The kinds of loss that have been logged.
        self._checking: asyncio.Task[None] | None = None
        self._loading: asyncio.Task[None] | None = None

    @property
    def has_room(self) -> bool:
        """Whether a retained message can join the queue without crowding out anything."""
        queue, lane = self.queue, self.queue.unstored
        few = queue.length < min(CHECKS_PER_TURN, lane.max_messages // 2)
        small = lane.size + queue.stored.size < min(MIB, lane.max_bytes // 2)
        return self.receiver is not None and (not queue.length or (few and small))

    @property
    def waiting_messages(self) -> int:
        """How many a new message would have to wait for."""
        return self.queue.length + (self.receiver is None or len(self._window) >= self.receiver.window_messages)

    def attach(self, receiver: Receiver) -> None:
        """What was never acknowledged goes first, with its packet id and in its order [4.4.0-1, 4.6.0-1]."""
        self.receiver = receiver
        self.queue.put_back(self._window.values())
        self._window.clear()
        self._window_bytes = 0
        self.resume()

    def restore(self, delivery: Delivery) -> None:
        delivery.unsynced = False
        self._count = delivery.number + 1
        if delivery.share:
            self.shares_served.add(delivery.share)
        if delivery.stage is Stage.RELEASED:
            self._window[delivery.packet_id] = delivery
            self._window_bytes += delivery.size
        else:
            delivery.stage = Stage.SENT
            self.queue.append(delivery)

    def close(self) -> None:
        if self._loading is not None:
            self._loading.cancel()

    def discard(self) -> None:
        for delivery in self._window.values():
            self.forget(delivery)
        self._window.clear()
        while self.queue.length:
            self.forget(self.queue.take())

    def enqueue(self, delivery: Delivery, durable: bool = True) -> None:
        receiver = self.receiver
        delivery.number = self._count
        if delivery.share:
            self.shares_served.add(delivery.share)
        if delivery.qos:
            self._count += 1
            if self._persistent and durable:
                if self.queue.stored.size > RESIDENT_BYTES and not delivery.body:
                    self._page_out(delivery)
                self._save(delivery)
        elif receiver is None:
            self.forget(delivery)
            return
        if receiver is None or self.queue.length or self._checked or not self._fits(receiver, delivery):
            self.queue.append(delivery)
            self._drain()
        else:
            self._send(receiver, delivery)

    def give_back(self, shares: set[str]) -> list[Delivery]:
        """Takes out what came by these shared subscriptions. One at QoS 2 that may have been sent stays [4.8.2-5]."""

        def movable(delivery: Delivery) -> bool:
            return delivery.share in shares and (delivery.qos < 2 or delivery.stage is Stage.NEW)

        if self.shares_served.isdisjoint(shares):
            return []
        sent = [each for each in self._window.values() if movable(each)]
        for delivery in sent:
            del self._window[delivery.packet_id]
            self._window_bytes -= delivery.size
        deliveries = sent + self.queue.extract(movable)
        if not (self._window or self.queue.length):
            self.shares_served.clear()
        for delivery in deliveries:
            if delivery.stored:
                self._store.delete(Space.DELIVERIES, (*self._key, delivery.number))
        return [replace(each, stage=Stage.NEW, stored=False, unsynced=False) for each in deliveries]

    def acknowledged(self, packet_id: bytes) -> None:
        """PUBACK or PUBCOMP came."""
        if (delivery := self._window.pop(packet_id, None)) is not None:
            self._window_bytes -= delivery.size
            self.forget(delivery)
            if self.queue.length:  # Retained messages that are still to be sent keep the queue from being empty.
                self.resume()

    def taken(self, packet_id: bytes, reason: int) -> None:
        """PUBREC came."""
        delivery = self._window.get(packet_id)
        if reason >= REFUSED:  # [4.4.0-2]
            self.acknowledged(packet_id)
        elif delivery is None:
            receiver = self.receiver
            # Otherwise the message may be sent again.
            if receiver and receiver.has_properties and not self.queue.length:
                receiver.connection.send(write_failed_ack(PUBREL, packet_id, Reason.PACKET_IDENTIFIER_NOT_FOUND))
        elif delivery.qos == 2 and not delivery.unsynced:
            delivery.stage = Stage.RELEASED
            if delivery.stored:
                self._save(delivery)
            else:
                self._synced(delivery)

    def resume(self) -> None:
        self._drain()
        self._on_room()

    def forget(self, delivery: Delivery) -> None:
        if delivery.stored:
            self._store.delete(Space.DELIVERIES, (*self._key, delivery.number))
        if delivery.body:
            self._store.delete(Space.BODIES, (delivery.body,))

    def _save(self, delivery: Delivery) -> None:
        delivery.stored = True
        self._store.put(Space.DELIVERIES, (*self._key, delivery.number), delivery)
        if delivery.qos == 2:
            delivery.unsynced = True
            self._store.then(partial(self._synced, delivery))

    def _synced(self, delivery: Delivery) -> None:
        delivery.unsynced = False
        if self._window.get(delivery.packet_id) is not delivery:
            self.resume()
        elif self.receiver is not None:
            self.receiver.connection.send(write_ack(PUBREL, delivery.packet_id))

    def _page_out(self, delivery: Delivery) -> None:
        delivery.body = self._resources.last_body = self._resources.last_body + 1
        self._store.put(Space.BODIES, (delivery.body,), (delivery.payload, delivery.properties))
        delivery.payload, delivery.properties = None, b""

    async def _page_in(self) -> None:
        """Reads the payloads of the next messages."""
        queue, room = self.queue, RESIDENT_BYTES
        lane = queue.stored if queue.length and queue.first.stored else queue.unstored
        upcoming = list(islice(lane, WINDOW_MESSAGES))
        await self._store.synced()
        for delivery in upcoming:
            if delivery.payload is None and room > 0:
                room -= delivery.size
                try:
                    body = await self._store.get(Space.BODIES, (delivery.body,), tuple[bytes, bytes])
                except Exception as error:  # The row is gone if the message has left the queue in the meantime.
                    if queue.length and queue.first is delivery:
                        self.forget(queue.take())
                        self._report_loss(delivery, f"loses messages that cannot be read ({type(error).__name__})")
                else:
                    delivery.payload, delivery.properties = body
        self._loading = None
        self.resume()

    def _lose(self, delivery: Delivery) -> None:
        what = "messages from workflows" if delivery.from_workflow else "messages"
        self.forget(delivery)
        self._report_loss(delivery, f"is full (max_queued_messages, max_queued_bytes), so it loses its oldest {what}")

    def _report_loss(self, delivery: Delivery, why: str) -> None:
        self._resources.dropped_messages += 1
        if why not in self._reported:
            self._reported += (why,)
            log.warning("The queue of client %.200r %s, the first on %.200r", self._key[1], why, delivery.topic)

    def _dequeue(self) -> Delivery:
        if self.queue.length == 1:
            self._reported = ()
        return self.queue.take()

    def _fits(self, receiver: Receiver, delivery: Delivery) -> bool:
        if not receiver.connection.writable or delivery.unsynced:
            return False
        if delivery.payload is None:
            self._loading = self._loading or asyncio.Task(self._page_in())
            return False
        window = self._window
        return not (delivery.qos and window) or (
            len(window) < receiver.window_messages
            and self._window_bytes < WINDOW_BYTES
            and delivery.packet_id not in window
        )

    def _ready(self) -> Receiver | None:
        """The client, if the first message in the queue can go out to it now."""
        receiver = self.receiver
        return receiver if receiver and self.queue.length and self._fits(receiver, self.queue.first) else None

    def _drain(self) -> None:
        if not self._checked:
            while receiver := self._ready():
                self._send(receiver, self._dequeue())
        elif self._checking is None and self._ready():
            self._checking = asyncio.Task(self._drain_checked())

    async def _drain_checked(self) -> None:
        """The ACL is asked as a message leaves, so it also covers those queued under an older ACL."""
        may_receive = self._resources.access.may_receive
        for _ in range(CHECKS_PER_TURN):
            if not (receiver := self._ready()):
                break
            delivery = self.queue.first
            try:
                allowed = delivery.stage is Stage.RELEASED or await may_receive(receiver.principal, delivery.topic)
            except PacketError as error:  # The message stays in the queue, for the next connection.
                receiver.connection.drop(str(error), error.reason)
                receiver.connection.close()
                continue
            if self._ready() is receiver and self.queue.first is delivery:
                self._dequeue()
                if allowed:
                    self._send(receiver, delivery)
                else:
                    self._withdraw(receiver, delivery)
        self._checking = None
        self.resume()

    def _send(self, receiver: Receiver, delivery: Delivery) -> None:
        stage, qos = delivery.stage, delivery.qos
        packet_id = delivery.packet_id if qos else b""
        packet: bytes | None
        if stage is _RELEASED:
            packet = write_ack(PUBREL, packet_id)
        else:
            properties = delivery.properties
            if delivery.expires_at is not None:
                if (left := delivery.expires_at - self._resources.now()) <= 0:  # [3.3.2-5]
                    self._withdraw(receiver, delivery)
                    return
                properties += write_property(Property.MESSAGE_EXPIRY, min(-(-left // 10**6), 0xFFFFFFFF))  # [3.3.2-6]
            for identifier in delivery.identifiers:
                properties += write_property(Property.SUBSCRIPTION_IDENTIFIER, identifier)
            flags, payload = (DUP if stage else 0) | qos << 1 | delivery.retain, delivery.payload or b""
            if (packet := receiver.write(flags, delivery.topic, packet_id, properties, payload)) is None:
                self._report_loss(delivery, "loses messages that are over the client's Maximum Packet Size")
                self._withdraw(receiver, delivery)  # [3.1.2-25]
                return
            delivery.stage = _SENT
        if qos:
            self._window[packet_id] = delivery
            self._window_bytes += delivery.size
        elif delivery.body:
            self.forget(delivery)
        receiver.connection.send(packet)

    def _withdraw(self, receiver: Receiver, delivery: Delivery) -> None:
        """A client that may have had it at QoS 2 must free its packet id, or it would ignore the next with that id."""
        if delivery.qos == 2 and delivery.stage is Stage.SENT:
            delivery.stage = Stage.RELEASED
            self._send(receiver, delivery)
        else:
            self.forget(delivery)
