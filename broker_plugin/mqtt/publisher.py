"""What one client publishes: commands go to the engine, and other messages to subscribers and runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...runtime.errors import Code, Rejected
from ...runtime.store.records import Caller
from . import wire
from .link import log
from .receipts import Receipts, Wait
from .retained import Retained
from .session import Session

if TYPE_CHECKING:
    from .hub import Hub

ACK_HEADS = (b"", wire.PUBACK_HEAD, wire.PUBREC_HEAD)


class Publisher:
    def __init__(self, hub: Hub, session: Session, receipts: Receipts, will: wire.Will | None) -> None:
        self._hub = hub
        self._service = hub.service
        self._session = session
        self._receipts = receipts
        self._caller = Caller(session.key[1], session.key[0], "mqtt")
        self._warned = False
        # What it retains here says "online", which nobody can vouch for once this broker has stopped.
        self.presence_topic = will.topic if will and will.retain else None

    def publish(self, message: tuple[str, bytes, int, bool, bytes], allowed: bool) -> None:
        """`message` is as `wire.parse_publish` gives it. A will has no packet id, and is not acknowledged."""
        topic, payload, qos, retain, packet_id = message
        hub, receipts = self._hub, self._receipts
        hub.received_messages += 1
        if hub.backlog.full and hub.store_is_failing and self._needs_disk(topic, payload, qos):
            raise wire.Violation("the store cannot commit, and too much is waiting for it already")
        ack = ACK_HEADS[qos] + packet_id if packet_id else b""
        once = qos == 2 and packet_id != b""
        if once:
            if packet_id in self._session.received:  # [4.3.3-2] The first copy may still await its commit.
                hub.ledger.commit(receipts.expect(ack, 0, Wait.COMMIT))
                return
            self._session.received[packet_id] = False
        if hub.observer.sees_messages:
            hub.observer.published(self._session.key[1], message, allowed=allowed and topic[0] != "$")

        if not self._service.owns(topic):
            self._forward(message, ack, allowed)
        elif allowed:
            done = receipts.expect(ack, len(topic) + len(payload), Wait.EFFECT)
            if once:
                self._session.store_received(packet_id)
            notes = hub.ledger.take() if once else ()
            self._service.command(topic, payload, self._caller, done, retain=retain, notes=notes)
        else:
            who = "anonymous clients" if self._caller.user is None else f"user {self._caller.user!r}"
            self.refuse(topic, Rejected(Code.FORBIDDEN, f"the broker's ACL does not let {who} publish here"), ack)

    def refuse(self, topic: str, why: Rejected, ack: bytes = b"") -> None:
        self._service.refuse(topic, self._caller, why, self._receipts.expect(ack, len(topic), Wait.COMMIT))

    def release(self, packet_id: bytes) -> None:
        """PUBREL came. The id is reused after PUBCOMP, and no crash may make that look like a repeat."""
        ack = wire.PUBCOMP_HEAD + packet_id
        known = packet_id in self._session.received
        if self._session.release_received(packet_id) or (self._session.persistent and not known):
            self._hub.ledger.commit(self._receipts.expect(ack, 0, Wait.COMMIT))
        else:
            self._receipts.send_in_turn(ack)

    def _needs_disk(self, topic: str, payload: bytes, qos: int) -> bool:
        if self._service.owns(topic) or self._receipts.effects or self._service.wants(topic, payload):
            return True
        groups = self._hub.sessions.subscribers.match(topic) if qos else ()
        return any(granted and session.persistent for group in groups for session, granted in group.items())

    def _forward(self, message: tuple[str, bytes, int, bool, bytes], ack: bytes, allowed: bool) -> None:
        topic, payload, qos, retain, packet_id = message
        hub, receipts, ledger = self._hub, self._receipts, self._hub.ledger
        if len(payload) > hub.max_message_bytes:
            raise wire.Violation(hub.too_large(len(payload)))
        if not allowed or topic[0] == "$":
            self._warn_once(topic, "the ACL denies it" if not allowed else "topics with a leading $ are the broker's")
            receipts.send_in_turn(ack)
            return

        changes = ledger.changes
        if retain:
            hub.retain(Retained(topic, payload, qos, fleeting=topic == self.presence_topic))
        hub.sessions.route(topic, payload, qos)
        wanted = self._service.wants(topic, payload)
        # A start that was sent just before may subscribe to this message, and has not taken effect yet.
        for_engine = wanted or receipts.effects > 0
        if not for_engine and ledger.changes == changes:
            receipts.send_in_turn(ack)
            return

        if qos == 2 and packet_id:
            self._session.store_received(packet_id)
        done = receipts.expect(ack, len(topic) + len(payload), Wait.EFFECT if wanted else Wait.COMMIT)
        if for_engine:
            self._service.message(topic, payload, self._caller, done, notes=ledger.take())
        else:
            ledger.commit(done)

    def _warn_once(self, topic: str, reason: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning("Dropped what client %.200r published to %.200r: %s", self._caller.client_id, topic, reason)
