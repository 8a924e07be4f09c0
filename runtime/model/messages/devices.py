"""Between runs and the devices' side of the leader."""

from __future__ import annotations

from ..records import Caller, Link, MessageProperties, Subscription
from .addressed import ToLeader, ToRun


class Listen(ToLeader):
    subscription: Subscription
    asker: Link | None = None  # None in format 1, where it is always the subscription's own step.


class Unlisten(ToLeader):
    nonce: bytes
    invocation: int


class Publish(ToLeader):
    sender: Link
    topic: str
    payload: bytes
    qos: int
    retain: bool
    expires: int | None
    hops: int
    properties: MessageProperties | None = None
    only_for: Caller | None = None


class ReadRetained(ToLeader):
    asker: Link
    topic: str


class PublishReply(ToLeader):
    """It goes through the outbox, and no run hears it."""

    topic: str
    payload: bytes
    properties: MessageProperties | None = None
    only_for: Caller | None = None


class Forget(ToLeader):
    """No trigger is to remember this topic, until it is heard again."""

    topic: str


class Deliver(ToRun):
    nonce: bytes
    invocation: int
    topic: str
    payload: bytes
    retained: bool
    arrived_after: int = 0
    properties: MessageProperties | None = None
    sender: Caller | None = None
