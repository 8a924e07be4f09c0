"""What the broker's other plugins are told."""

from typing import Protocol

from ...topics.access import Principal
from .retained import Retained
from .wire import Connect


class Observer(Protocol):
    # Packets and messages are many, so they are reported only if someone listens.
    sees_packets: bool
    sees_messages: bool

    def packet_received(self, principal: Principal | None, packet: bytes) -> None: ...

    def packet_sent(self, principal: Principal | None, packet: bytes) -> None: ...

    def connected(self, principal: Principal, request: Connect, *, resumed: bool) -> None: ...

    def disconnected(self, principal: Principal) -> None: ...

    def forgotten(self, principal: Principal) -> None:
        """The session in which this principal last connected is over."""

    def subscribed(self, client_id: str, topic_filter: str, qos: int) -> None: ...

    def unsubscribed(self, client_id: str, topic_filter: str) -> None: ...

    def published(self, client_id: str, message: tuple[str, bytes, int, bool, bytes], *, allowed: bool) -> None:
        """`message` is as `wire.parse_publish` gives it."""

    def retained(self, message: Retained) -> None: ...
