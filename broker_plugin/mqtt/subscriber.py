"""What one client subscribes to."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...runtime.devices.filters import is_filter
from ...topics.access import Principal
from ...topics.framing import REFUSED
from . import wire
from .limits import TOPIC_LEVELS
from .link import log
from .receipts import Receipts, Wait
from .session import Session

if TYPE_CHECKING:
    from .hub import Hub


class Subscriber:
    def __init__(self, hub: Hub, session: Session, principal: Principal, receipts: Receipts) -> None:
        self._hub = hub
        self._session = session
        self._client_id = session.key[1]
        self._principal = principal
        self._receipts = receipts

    async def subscribe(self, packet_id: bytes, wishes: list[tuple[str, int]]) -> None:
        hub, session = self._hub, self._session
        objections = [await self._objection(topic_filter) for topic_filter, _ in wishes]

        # Nothing is awaited from here on, so no live message gets ahead of the retained one on its topic.
        codes, refused = [], []
        granted: dict[str, int] = {}
        for (topic_filter, qos), objection in zip(wishes, objections, strict=True):
            full = len(session.subscriptions) >= hub.limits.max_subscriptions
            if objection or (full and topic_filter not in session.subscriptions):
                refused.append((topic_filter, objection or "it is at max_subscriptions"))
                codes.append(REFUSED)
            else:
                hub.sessions.subscribe(session, topic_filter, qos)
                granted[topic_filter] = qos
                codes.append(qos)
        if refused:
            log.warning("Client %.200r may not subscribe to %.200r: %s", self._client_id, *refused[0])
        self._confirm(wire.suback(packet_id, codes))
        for topic_filter, qos in granted.items():
            hub.observer.subscribed(self._client_id, topic_filter, qos)
            hub.sessions.send_retained(session, topic_filter)

    def unsubscribe(self, packet_id: bytes, filters: list[str]) -> None:
        for topic_filter in filters:
            self._hub.sessions.unsubscribe(self._session, topic_filter)
            self._hub.observer.unsubscribed(self._client_id, topic_filter)
        self._confirm(wire.UNSUBACK_HEAD + packet_id)

    async def _objection(self, topic_filter: str) -> str | None:
        if topic_filter.count("/") >= TOPIC_LEVELS:
            return f"a filter has {TOPIC_LEVELS} levels at most"
        if not is_filter(topic_filter):
            return "'+' and '#' must be whole levels, and '#' the last"
        if topic_filter.startswith("$share/"):
            return "shared subscriptions belong to MQTT 5, and this broker speaks 3.1.1"
        allowed = await self._hub.access.may_subscribe(self._principal, topic_filter)
        return None if allowed else "the ACL denies it"

    def _confirm(self, ack: bytes) -> None:
        """For a persistent session, once the change is on disk."""
        if self._session.persistent:
            self._hub.ledger.commit(self._receipts.expect(ack, len(ack), Wait.COMMIT))
        else:
            self._receipts.send_now(ack)
