"""The parts that all records share, and the two rows that a run record copies."""

from __future__ import annotations

from typing import Any, ClassVar

import msgspec

Cost = dict[str, int | float]
Ref = tuple[str, int]  # A checkpoint within its run: step name and invocation.


class Record(msgspec.Struct, array_like=True, gc=False):
    """An older record gets the defaults of the fields that were added since, so a default must never change."""


class Blob(Record):
    """Stands for a large value, which is stored once under its blake3 hash."""

    size: int
    hash: bytes


Value = bytes | Blob
LARGEST_INLINE_BYTES = 64 * 1024  # A larger value is kept as a `Blob`.


class Caller(msgspec.Struct, array_like=True, gc=False, frozen=True):
    """Who sent a command."""

    client_id: str | None = None
    user: str | None = None
    via: str = "python"
    traceparent: str | None = None
    outside_trace: bool = False  # Of a run: its trace began outside the engine.


class MessageProperties(msgspec.Struct, array_like=True, gc=False, frozen=True):
    """What MQTT 5 passes on with a device's or a run's message."""

    response_topic: str | None = None
    correlation_data: bytes | None = None
    content_type: str | None = None
    user_properties: tuple[tuple[str, str], ...] = ()
    # The sender, unless it is known to have the right to publish on the response topic. See `Outgoing.only_for`.
    reply_only_to: Caller | None = None

    @property
    def sent(self) -> tuple[str | None, bytes | None, str | None, tuple[tuple[str, str], ...]]:
        """The properties that travel in a packet."""
        return self.response_topic, self.correlation_data, self.content_type, self.user_properties


class Link(msgspec.Struct, array_like=True, gc=False, frozen=True):
    """A checkpoint, seen from outside its run. The nonce tells apart runs that have had the same id."""

    run: str
    nonce: bytes
    step: str
    invocation: int

    @property
    def ref(self) -> Ref:
        return self.step, self.invocation


class Row(Record):
    """The first `KEY` fields identify a row; a prefix of them lists rows."""

    TABLE: ClassVar[str]
    KEY: ClassVar[int] = 1

    @property
    def identity(self) -> tuple[Any, ...]:
        return msgspec.structs.astuple(self)[: self.KEY]


class LockRequest(Row):
    TABLE = "tickets"
    KEY = 2

    lock: str
    n: int
    holder: Link
    slots: int
    granted: bool = False
    priority: int = 0
    slot: int | None = None  # A waiter has one if it must get that slot back. A holder from format 1 has none.
    token: int = 0
    workflow: str = ""  # Of the holder, for the metrics.


class Subscription(Row):
    TABLE = "subscriptions"
    KEY = 2

    nonce: bytes
    invocation: int
    run: str
    filter: str
    match: bytes | None
    wants_retained: bool
    correlations: tuple[bytes | None, ...] = ()  # If there are any, a message's correlation data must be one of them.
    has_where: bool = False


def add_cost(total: Cost | None, more: Cost) -> Cost:
    summed = dict(total or ())
    for name, amount in more.items():
        summed[name] = summed.get(name, 0) + amount
    return summed
