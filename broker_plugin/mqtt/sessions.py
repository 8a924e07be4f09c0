"""All sessions, and which of them a topic goes to."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from ...runtime.devices.filters import FilterTree
from .ledger import Space
from .queues import Delivery
from .session import Session
from .snapshots import EVENT_QOS, Snapshots
from .unrouted import Unrouted

if TYPE_CHECKING:
    from .hub import Hub


class Sessions:
    """A session is named by its login and its client id, so nobody can read, end or block another's."""

    def __init__(self, hub: Hub, expiry_seconds: float | None) -> None:
        self._hub = hub
        self._expiry_seconds = expiry_seconds
        self._feed = hub.service.feed(self._route_event)
        self._unrouted = Unrouted(hub.service, hub.ledger)
        self._persistent = 0
        self.by_key: dict[tuple[str | None, str], Session] = {}
        self.subscribers: FilterTree[dict[Session, int]] = FilterTree()

    async def restore(self) -> None:
        read = self._hub.ledger.read
        for (user, client_id), _ in await read(Space.SESSIONS, bool):
            self.by_key[user, client_id] = Session(self._hub, user, client_id, persistent=True)
            self._persistent += 1
        for (user, client_id, topic_filter), qos in await read(Space.SUBSCRIPTIONS, int):
            self._index(self.by_key[user, client_id], topic_filter, qos)
        for (user, client_id, packet_id), _ in await read(Space.RECEIVED, bool):
            self.by_key[user, client_id].received[packet_id.to_bytes(2)] = True
        deliveries = await read(Space.DELIVERIES, Delivery)
        for (user, client_id, _), delivery in sorted(deliveries, key=lambda row: row[1].number):
            self.by_key[user, client_id].restore(delivery)
        await self._unrouted.restore(self._route_event)
        for session in self.by_key.values():
            self.leave(session)

    def close(self) -> None:
        self._feed.close()
        for session in self.by_key.values():
            if session.expiry is not None:
                session.expiry.cancel()
            if session.snapshots is not None:
                session.snapshots.cancel()

    def has_room_for(self, key: tuple[str | None, str]) -> bool:
        """Whether that client can have a persistent session. No stored one makes way, since it may hold messages."""
        known = self.by_key.get(key)
        return (known is not None and known.persistent) or self._persistent < self._hub.limits.max_sessions

    def open(self, user: str | None, client_id: str, *, clean: bool) -> tuple[Session, bool]:
        """The session to use, and whether it was there before. It must have no connection."""
        if (session := self.by_key.get((user, client_id))) is not None:
            if session.expiry is not None:
                session.expiry.cancel()
            if not clean:
                return session, True
            self._discard(session)
        session = self.by_key[user, client_id] = Session(self._hub, user, client_id, persistent=not clean)
        if session.persistent:
            self._persistent += 1
            self._hub.ledger.put(Space.SESSIONS, session.key, True)
        return session, False

    def leave(self, session: Session) -> None:
        session.connection = None
        if not session.persistent:
            self._discard(session)
        elif self._expiry_seconds is not None:
            session.expiry = asyncio.get_running_loop().call_later(self._expiry_seconds, self._discard, session)

    def subscribe(self, session: Session, topic_filter: str, qos: int) -> None:
        if session.persistent and session.subscriptions.get(topic_filter) != qos:
            self._hub.ledger.put(Space.SUBSCRIPTIONS, (*session.key, topic_filter), qos)
        self._index(session, topic_filter, qos)

    def send_retained(self, session: Session, topic_filter: str) -> None:
        if session.snapshots is None:
            session.snapshots = Snapshots(self._hub, session)
        session.snapshots.add(topic_filter)

    def unsubscribe(self, session: Session, topic_filter: str) -> None:
        if session.subscriptions.pop(topic_filter, None) is None:
            return
        if session.persistent:
            self._hub.ledger.delete(Space.SUBSCRIPTIONS, (*session.key, topic_filter))
            self._unrouted.feed.unwatch(topic_filter)
        members = self.subscribers.values[topic_filter]
        del members[session]
        if not members:
            self.subscribers.remove(topic_filter)
            self._feed.unwatch(topic_filter)

    def route(
        self, topic: str, payload: bytes, qos: int, expires_at: int | None = None, from_workflow: bool = False
    ) -> None:
        """A session whose filters overlap gets one copy, at the highest QoS granted [3.3.5-1]."""
        groups = self.subscribers.match(topic)
        if not groups:
            return
        members = groups.pop()
        if groups:
            members = members.copy()
            for group in groups:
                for session, granted in group.items():
                    members[session] = max(granted, members.get(session, 0))
        for session, granted in members.items():
            session.offer(topic, payload, qos if qos < granted else granted, expires_at, False, from_workflow)

    def _route_event(self, topic: str, payload: bytes, retained: bool) -> None:
        self.route(topic, payload, EVENT_QOS)

    def _index(self, session: Session, topic_filter: str, qos: int) -> None:
        if (members := self.subscribers.get(topic_filter)) is None:
            members = self.subscribers.put(topic_filter, {})
            self._feed.watch(topic_filter)
        if session.persistent and session not in members:
            self._unrouted.feed.watch(topic_filter)
        members[session] = session.subscriptions[topic_filter] = qos

    def _discard(self, session: Session) -> None:
        del self.by_key[session.key]
        for topic_filter in list(session.subscriptions):
            self.unsubscribe(session, topic_filter)
        session.discard()
        if session.persistent:
            self._persistent -= 1
            self._hub.ledger.delete(Space.SESSIONS, session.key)
        if session.principal is not None:
            self._hub.observer.forgotten(session.principal)
