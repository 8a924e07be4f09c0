"""The run record, which sums up one execution, and its parts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from enum import StrEnum

import msgspec

from ...structs import often_assigned
from ...values.failures import Failure
from ...values.hashing import shared_key, step_key
from ..names import TRIGGER_SIGNAL
from ..requests import OpenRequest
from ..status import ACTIVE, Status
from .checkpoints import Checkpoint, Turn
from .parts import Caller, Cost, Link, LockRequest, Record, Subscription, Value

HeldAbove = tuple[tuple[str, bytes], ...]  # The allowances that a run's ancestors hold, each with the nearest's ticket.

NAMED_LEFTOVERS = 20
# A `RunTrigger` counts as this many hops, so that all the runs which follow from it can be told from others.
RUN_TRIGGER_HOPS = 1000
DAMAGED_RECORD = "DamagedRecord"  # The type of the error with which damage blocks a run.


class Wait(Record):
    kind: str
    name: str | None = None
    until: int | None = None


class CleanUp(StrEnum):
    """After what a run is cleaning up."""

    CANCEL = "cancel"
    TIMEOUT = "timeout"
    FAILURE = "failure"
    RETURN = "return"


class Outlook(Record):
    """What an active run's state shows besides `waiting_for`."""

    wait_counts: dict[str, int] | None = None  # By kind, if `waiting_for` lists only some.
    timeout_at: int | None = None
    asyncio_timeout_at: int | None = None
    cleaning_up: CleanUp | None = None


class Leftover(Record):
    """Unread signals of one name, or unread messages on one filter. Without a name, it counts all further ones."""

    kind: str
    name: str | None
    count: int


def tally(counts: Mapping[tuple[str, str | None], int]) -> tuple[Leftover, ...]:
    """Leftovers from counts by kind and name. A trigger's signal is always named, as it goes on to the next run."""
    named: Counter[tuple[str, str | None]] = Counter()
    for (kind, name), count in counts.items():
        if count:
            named[kind, name if len(named) < NAMED_LEFTOVERS or name == TRIGGER_SIGNAL else None] += count
    return tuple(Leftover(kind, name, count) for (kind, name), count in named.items())


class Rate(msgspec.Struct, array_like=True, gc=False, frozen=True):
    count: int
    period: int


class QueuePlace(msgspec.Struct, array_like=True, gc=False, frozen=True):
    """Where a run stands under its workflow's `Limit`."""

    allowance: str
    position: bytes
    admitted: bool = False
    moved: bool = False  # From another queue, since `per` had changed.
    set_aside: bool = False  # Its turn came while it was paused, so it asks again when it is resumed.


class Restart(Record):
    """The message with which a trigger starts the next run, once this one has ended."""

    message: bytes
    caller: Caller
    hops: int


class BlockedBy(StrEnum):
    """Origins of a block that decide how the run goes on, and that the error's type does not tell."""

    EXCEPTION = "exception"  # It left `run` at the entry `activated`, under `on_error = "block"`.
    CHECK = "check"  # A replay in the background, after a deployment.


class PauseState(Record):
    entry: int  # The number of its `Paused` entry.
    holders: tuple[str, ...]  # The parents that have paused the run, and "" if it was paused itself.


class KeptPart(Record):
    """The checkpoints before the position `end`, and the subscriptions up to `last_inbox`, that a rerun has kept."""

    nonce: bytes  # Of the history that made them.
    end: int
    last_inbox: int


@often_assigned
class Run(Record):
    serial: int  # Grows with each new run, so the runs of one commit lie on the same pages.
    id: str
    workflow: str
    nonce: bytes
    fingerprints: tuple[bytes, ...]  # Hashes of the input, as sent and as validated.
    started_at: int
    updated_at: int
    turn: Turn  # The newest. Earlier turns have records of their own.
    status: Status = Status.RUNNING
    attempt: int = 1
    seq: int = 0
    state_seq: int = 0
    entries: int = 0
    activated: int = 0  # Entries from here on were stored while the run could not execute.
    checkpoints: int = 0
    unread: int = 0
    due: int | None = None
    due_at: int | None = None
    waiting_for: tuple[Wait, ...] = ()
    progress: bytes | None = None
    cost: Cost | None = None
    result: Value | None = None
    error: Failure | None = None
    completed_at: int | None = None
    ended: int | None = None  # On the steady clock, for retention.
    parents: tuple[Link, ...] = ()
    patches: dict[str, int] | None = None
    cancelling: bool = False
    closing: bool = False  # `run` has returned, and its other tasks are cleaning up.
    rewound: bool = False  # The run failed and was resumed, so it has released locks that its code still holds.
    regain: tuple[LockRequest, ...] = ()  # The locks that it must hold again before it goes on.
    keys_serial: int | None = None  # Signal keys lie under a serial that outlives `continue_as_new`.
    keys: int = 0
    hops: int = 0  # The length of the chain of triggers that led here.
    traceparent: str | None = None
    inherited: tuple[Subscription, ...] = ()  # Handed over by `continue_as_new`.
    leftovers: tuple[Leftover, ...] = ()  # Until the run ends, this counts only entries that its code has had.
    # The first and last entries of a trigger that went to the next run, and how many signals of the first stayed.
    passed_on: tuple[tuple[int, int, int], ...] = ()
    reopened: bool = False  # It had ended once, and was resumed.
    unblocked: bool = False  # Its last resume came by itself, with new code.
    damage: str | None = None  # Names a record of the run that is lost for good, so that it is never replayed.
    restart: Restart | None = None
    requests: tuple[OpenRequest, ...] = ()  # The requests that await a reply from this run.
    has_stored_replies: bool = False
    place: QueuePlace | None = None
    held_above: HeldAbove = ()
    interventions: int = 0  # The number of its newest `Intervention`.
    outlook: Outlook | None = None
    blocked_by: BlockedBy | None = None
    restarted_by: bytes | None = None  # The fingerprint of the code whose `on_mismatch` last restarted it.
    tags: dict[str, str] | None = None
    pause: PauseState | None = None  # A blocked run can have one too.
    histories: int = 0  # The number of its newest `EarlierHistory`.
    kept_parts: tuple[KeptPart, ...] = ()
    seed: bytes | None = None  # Of its random numbers, if a rerun has changed its nonce.
    uuid_seeds: dict[int, bytes] | None = None  # By the entry from which on a rerun has made its UUIDs new.
    stopping: set[Link] | None = None  # The steps and children of an earlier history that must stop before it goes on.
    unjoined: dict[str, Link] | None = None  # By id: an earlier history's children that its code may join again.

    @property
    def stopped_at(self) -> int | None:
        """When it ended, or was blocked or paused."""
        return None if self.status in ACTIVE else self.updated_at

    @property
    def is_queued(self) -> bool:
        return self.place is not None and not self.place.admitted

    @property
    def can_execute(self) -> bool:
        is_held = self.pause or self.stopping or self.regain or self.is_queued
        return self.status is not Status.BLOCKED and self.ended is None and not is_held

    @property
    def log_fields(self) -> dict[str, str]:
        return {"run_id": self.id, "workflow": self.workflow}

    def link(self, checkpoint: Checkpoint) -> Link:
        return Link(self.id, self.nonce, checkpoint.step, checkpoint.invocation)

    def idempotency_key(self, checkpoint: Checkpoint) -> str:
        if checkpoint.key is not None:
            return shared_key(checkpoint.key)
        return step_key(self.id, self.first_nonce(checkpoint), checkpoint.step, checkpoint.invocation)

    def first_nonce(self, checkpoint: Checkpoint) -> bytes:
        """The run's nonce when it made this checkpoint, which a rerun may have kept since."""
        for part in self.kept_parts:
            if checkpoint.position < part.end:
                return part.nonce
        return self.nonce
