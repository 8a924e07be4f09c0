"""What the broker keeps for one client: its subscriptions, and what it is to get by them."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Sequence

from ...packets.subscribe import SubscriptionOptions
from ...topics.access import Principal
from ...topics.retained import RetainedReader
from .deliveries import Deliveries
from .link import PacketLink
from .message import EVENT_QOS, ApplicationMessage
from .queues import Delivery
from .resources import Resources
from .session_store import SessionKey, Space


class Session:
    def __init__(self, resources: Resources, key: SessionKey, expiry_seconds: int) -> None:
        self._resources = resources
        self._store = resources.store
        self._checked = resources.access.restricts_topics
        self.key = key
        self.persistent = expiry_seconds > 0  # Whether it is on disk.
        self.expiry_seconds = expiry_seconds  # As its client asked.
        self.expires_at: int | None = None  # While its client is away, if that asked for an expiry.
        self.expiry: asyncio.TimerHandle | None = None
        self.principal: Principal | None = None
        self.subscriptions: dict[str, SubscriptionOptions] = {}
        self.shares: set[str] = set()  # Its subscriptions that are shared.
        self.received: dict[bytes, bool] = {}  # QoS 2 packet ids awaiting PUBREL, and whether each is stored.
        self.snapshots: Snapshots | None = None
        self.deliveries = Deliveries(resources, key, self.persistent, self._advance_snapshots)

    @property
    def connection(self) -> PacketLink | None:
        receiver = self.deliveries.receiver
        return None if receiver is None else receiver.connection

    def close(self) -> None:
        self.deliveries.close()
        for pending in (self.expiry, self.snapshots):
            if pending is not None:
                pending.cancel()

    def discard(self) -> None:
        self.close()
        self.deliveries.discard()
        for packet_id in list(self.received):
            self.release_received(packet_id)

    def store_received(self, packet_id: bytes) -> None:
        if self.persistent:
            self.received[packet_id] = True
            self._store.put(Space.RECEIVED, (*self.key, int.from_bytes(packet_id)), True)

    def release_received(self, packet_id: bytes) -> bool:
        """Free a packet id for a new message. True if that has to reach the disk."""
        stored = self.received.pop(packet_id, False)
        if stored:
            self._store.delete(Space.RECEIVED, (*self.key, int.from_bytes(packet_id)))
        return stored

    def send_retained(self, topic_filter: str) -> None:
        self.snapshots = self.snapshots or Snapshots(self._resources, self)
        self.snapshots.add(topic_filter)

    def offer(self, message: ApplicationMessage, options: SubscriptionOptions, retain: bool, share: str = "") -> None:
        """A message that has just been published, with or without the retain flag."""
        if self.snapshots is not None and not share:
            self.snapshots.supersede(message.topic)
        retain = retain and options.retain_as_published
        if not (message.qos and options.qos):
            deliveries = self.deliveries
            if (receiver := deliveries.receiver) is None:
                return
            if (  # Most messages need no place in the queue.
                receiver.connection.writable
                and not (deliveries.queue.length or self._checked or message.expires_at or options.identifiers)
                and (packet := receiver.write(retain, message.topic, b"", message.properties, message.payload))
            ):
                receiver.connection.send(packet)
                return
        delivery = _delivery_of(message, options, retain)
        delivery.share = share
        self.deliveries.enqueue(delivery)

    def offer_retained(self, message: ApplicationMessage, options: SubscriptionOptions) -> None:
        """Queue a retained message.

        Below QoS 2 it is not stored, since it can be read again. A QoS 2 id that a crash forgot would be used twice.
        """
        delivery = _delivery_of(message, options, True)
        delivery.from_workflow = False
        self.deliveries.enqueue(delivery, durable=delivery.qos == 2)

    def _advance_snapshots(self) -> None:
        if self.snapshots is not None:
            self.snapshots.advance()


class Snapshots:
    """The retained messages that a session has yet to get for its new subscriptions.

    It sends only as fast as the client reads, and holds one page of the engine's events at a time. A message that
    waits here is dropped if a live one on its topic goes ahead of it, since it is now stale.
    """

    def __init__(self, resources: Resources, session: Session) -> None:
        self._resources = resources
        self._session = session
        # Each message comes with the filters that matched it.
        self._waiting: OrderedDict[str, tuple[ApplicationMessage, tuple[str, ...]]] = OrderedDict()
        self._pages: OrderedDict[str, AsyncIterator[list[tuple[str, bytes]]]] = OrderedDict()
        self._reading: asyncio.Task[None] | None = None
        self._reader = RetainedReader()

    def add(self, topic_filter: str) -> None:
        for message in self._resources.retained.match(topic_filter):
            self._wait(message, topic_filter)
        self._pages[topic_filter] = self._resources.service.retained(topic_filter)
        self.advance()

    def supersede(self, topic: str) -> None:
        self._waiting.pop(topic, None)
        self._reader.supersede(topic)

    def cancel(self) -> None:
        if self._reading is not None:
            self._reading.cancel()
        self._session.snapshots = None

    def advance(self) -> None:
        session = self._session
        while self._waiting and session.deliveries.has_room:
            _, (message, filters) = self._waiting.popitem(last=False)
            if matched := [session.subscriptions[each] for each in filters if each in session.subscriptions]:
                session.offer_retained(message, merge(matched))
        if self._waiting or self._reading is not None:
            return
        if self._pages:
            self._reading = asyncio.Task(self._read_page())
        else:
            session.snapshots = None

    def _wait(self, message: ApplicationMessage, topic_filter: str) -> None:
        _, filters = self._waiting.get(message.topic, (None, ()))
        self._waiting[message.topic] = message, filters if topic_filter in filters else (*filters, topic_filter)

    async def _read_page(self) -> None:
        """Filters take turns, so a narrow one is not kept waiting by one that matches every run."""
        topic_filter, pages = self._pages.popitem(last=False)
        page = None
        try:
            if topic_filter in self._session.subscriptions:
                page = await self._reader.next_page(pages)
        except Exception as error:  # To go on would leave the client with a gap that it cannot see.
            if self._session.connection is not None:
                self._session.connection.drop(f"its retained events cannot be read: {error}")
        finally:
            self._reading = None
        if page is not None:
            self._pages.setdefault(topic_filter, pages)
            for topic, payload in page:
                self._wait(ApplicationMessage(topic, payload, EVENT_QOS), topic_filter)
        self.advance()


def merge(overlapping: Sequence[SubscriptionOptions]) -> SubscriptionOptions:
    """A session gets one copy of a message, at the highest QoS granted and with all identifiers [3.3.4-2, 3.3.4-4]."""
    if len(overlapping) == 1:
        return overlapping[0]
    return SubscriptionOptions(
        max(each.qos for each in overlapping),
        retain_as_published=any(each.retain_as_published for each in overlapping),
        identifiers=tuple(identifier for each in overlapping for identifier in each.identifiers),
    )


def _delivery_of(message: ApplicationMessage, options: SubscriptionOptions, retain: bool) -> Delivery:
    topic, payload, properties = message.topic, message.payload, message.properties
    qos = message.qos if message.qos < options.qos else options.qos
    delivery = Delivery(topic, payload, qos, retain, message.expires_at, len(topic) + len(payload) + len(properties))
    delivery.from_workflow = message.from_workflow and qos > 0
    delivery.properties = properties
    delivery.identifiers = options.identifiers
    return delivery
