"""All sessions: when each begins and ends, and how they come back after a restart."""

import asyncio
import math

import msgspec

from ...packets.connect import NEVER_EXPIRES, ConnectPacket
from ...packets.fields import is_safe_text
from ...packets.subscribe import SubscriptionOptions
from ...topics.access import Principal
from .link import PacketLink, log
from .queues import Delivery
from .receiver import Receiver
from .resources import Resources
from .session import Session
from .session_store import SessionKey, Space
from .subscriptions import Subscriptions


class SessionRow(msgspec.Struct, array_like=True):
    expiry_seconds: int = NEVER_EXPIRES
    expires_at: int | None = None


class Sessions:
    """A session is named by its login and its client id, so nobody can read, end or block another's."""

    def __init__(self, resources: Resources, subscriptions: Subscriptions, max_expiry_seconds: float | None) -> None:
        self._resources = resources
        self._store = resources.store
        self._subscriptions = subscriptions
        self._max_expiry_seconds = NEVER_EXPIRES if max_expiry_seconds is None else math.ceil(max_expiry_seconds)
        self._persistent = 0
        self._closed = False
        self.by_key: dict[SessionKey, Session] = {}

    async def restore(self) -> None:
        read, resources = self._store.read, self._resources
        for (user, client_id), stored in await read(Space.SESSIONS, bool | SessionRow):
            row = SessionRow() if stored is True else stored
            session = self._restored((user, client_id))
            session.expiry_seconds, session.expires_at = row.expiry_seconds, row.expires_at
        for (user, client_id, topic_filter), stored in await read(Space.SUBSCRIPTIONS, int | SubscriptionOptions):
            options = SubscriptionOptions(stored) if isinstance(stored, int) else stored
            self._subscriptions.index(self._restored((user, client_id)), topic_filter, options)
        for (user, client_id, packet_id), _ in await read(Space.RECEIVED, bool):
            self._restored((user, client_id)).received[packet_id.to_bytes(2)] = True
        deliveries = await read(Space.DELIVERIES, Delivery)
        resources.last_body = max((delivery.body for _, delivery in deliveries), default=0)
        for (user, client_id, _), delivery in sorted(deliveries, key=lambda row: row[1].number):
            if is_safe_text(delivery.topic):
                self._restored((user, client_id)).deliveries.restore(delivery)
            else:  # Format 1 could hold such a topic.
                log.warning("Removed a queued message on %.200r, since clients refuse such a topic", delivery.topic)
                self._restored((user, client_id)).deliveries.forget(delivery)
        await self._subscriptions.route_stored_events()
        for session in list(self.by_key.values()):
            self.leave(session)

    def _restored(self, key: SessionKey) -> Session:
        """If a session's own row was damaged, its subscriptions and messages still bring it back."""
        if key not in self.by_key:
            self.by_key[key] = Session(self._resources, key, NEVER_EXPIRES)
            self._persistent += 1
        return self.by_key[key]

    def close(self) -> None:
        self._closed = True
        self._subscriptions.close()
        for session in self.by_key.values():
            session.close()

    def granted_expiry(self, seconds: int) -> int:
        return min(seconds, self._max_expiry_seconds)

    def has_room_for(self, key: SessionKey) -> bool:
        """Whether that client can have a persistent session. No stored one makes way, since it may hold messages."""
        known = self.by_key.get(key)
        return (known is not None and known.persistent) or self._persistent < self._resources.limits.max_sessions

    def open(self, key: SessionKey, *, clean: bool, expiry: int) -> tuple[Session, bool]:
        """The session to use, and whether it was there before. It must have no connection."""
        if (session := self.by_key.get(key)) is not None:
            if session.expiry is not None:
                session.expiry.cancel()
            if not clean:
                self.set_expiry(session, expiry)
                return session, True
            self._discard(session)
        session = self.by_key[key] = Session(self._resources, key, expiry if self._max_expiry_seconds else 0)
        if session.persistent:
            self._persistent += 1
            self._save(session)
        return session, False

    def set_expiry(self, session: Session, seconds: int) -> None:
        if session.persistent and (session.expiry_seconds, session.expires_at) != (seconds, None):
            session.expiry_seconds, session.expires_at = seconds, None
            self._save(session)

    def attach(self, session: Session, connection: PacketLink, principal: Principal, request: ConnectPacket) -> None:
        session.principal = principal
        # Packet hooks are shown MQTT 3.1.1, in which every PUBLISH has its topic.
        sets_aliases = not self._resources.observer.sees_packets
        session.deliveries.attach(Receiver(connection, principal, request, sets_aliases=sets_aliases))
        self._subscriptions.join_groups(session, session.shares)

    def leave(self, session: Session) -> None:
        """An expiry that the client asked for runs on across a restart. The broker's own is counted anew."""
        session.deliveries.receiver = None
        if self._closed:
            return
        seconds: float = self.granted_expiry(session.expiry_seconds)
        if seconds and session.expiry_seconds != NEVER_EXPIRES:
            now = self._resources.now()
            if session.expires_at is None:
                session.expires_at = now + session.expiry_seconds * 10**6
                self._save(session)
            seconds = min(seconds, (session.expires_at - now) / 10**6)
        if seconds <= 0:
            self._discard(session)
            return
        self._subscriptions.leave_groups(session)
        if seconds != NEVER_EXPIRES:
            session.expiry = asyncio.get_running_loop().call_later(seconds, self._discard, session)

    def end(self, session: Session) -> None:
        """Discard it now, or as soon as its connection has ended."""
        session.expiry_seconds = 0
        if session.connection is None:
            self._discard(session)

    def _save(self, session: Session) -> None:
        self._store.put(Space.SESSIONS, session.key, SessionRow(session.expiry_seconds, session.expires_at))

    def _discard(self, session: Session) -> None:
        del self.by_key[session.key]
        self._subscriptions.remove_all(session)
        session.discard()
        if session.persistent:
            self._persistent -= 1
            self._store.delete(Space.SESSIONS, session.key)
        if session.principal is not None:
            self._resources.observer.forgotten(session.principal)
