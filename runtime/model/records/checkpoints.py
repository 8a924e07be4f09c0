"""What a run's code has asked for, and the turns in which it did."""

from __future__ import annotations

from enum import StrEnum

from ...structs import often_assigned
from ...values.failures import Failure
from .parts import Cost, Record, Ref, Value


class StepStatus(StrEnum):
    PENDING = "pending"
    COMPLETED = "completed"
    FAILED = "failed"


class Kind(StrEnum):
    STEP = "step"
    ATOMIC = "atomic"
    CHILD = "child"
    SEND = "send"
    LOCK = "lock"
    PUBLISH = "publish"
    SUBSCRIBE = "subscribe"
    THROTTLE = "throttle"
    RETAINED = "retained"


class Cause(StrEnum):
    """What began a turn."""

    START = "start"
    SIGNAL = "signal"
    UPDATE = "update"
    TIMER = "timer"
    MESSAGE = "message"
    STEP = "step"
    CHILD = "child"
    LOCK = "lock"
    QUEUE = "queue"
    CANCEL = "cancel"
    RECOVERY = "recovery"
    RESUME = "resume"
    RERUN = "rerun"


@often_assigned
class Turn(Record):
    n: int
    cause: Cause
    started_at: int
    seq: int = 0
    steps: int = 0
    cost: Cost | None = None
    completed_at: int | None = None


@often_assigned
class Checkpoint(Record):
    step: str
    invocation: int
    kind: Kind
    position: int  # How many checkpoints the run made before this one.
    issued: int  # The journal entry that led the code to ask for it.
    input_hash: bytes
    started_at: int
    captured: dict[str, bytes] | None = None
    key: str | None = None
    target: str | None = None  # The child's id, the lock's name, the topic.
    detached: bool = False
    turn: int = 0
    seq: int = 0
    status: StepStatus = StepStatus.PENDING
    attempt: int = 0
    failures: int = 0  # Attempts that raised. One that a crash cut short spends no retry.
    crashes: int = 0
    parked: bool = False  # Pending, but not begun: it waits for a resume, for a thread, or as a suspect in a crash.
    output: Value | None = None
    error: Failure | None = None
    cost: Cost | None = None
    completed_at: int | None = None
    inherited: tuple[bytes, int] | None = None  # The subscription of an earlier history that it takes over.
    fields: bytes | None = None  # Marks of the classes' fields that its hashes cover. None if hashed as in format 1.
    call: int | None = None  # A step's number among the run's calls of `ctx.step` and `ctx.atomic`.
    allowance: str | None = None  # Of a throttle.
    queue: str | None = None  # Of a task, while its attempt waits there or is with a worker.
    worker: str | None = None  # The one that was given its newest attempt.
    heartbeat: bytes | None = None  # The newest `memo.heartbeat`, until the step completes.
    for_one: bool = False  # Of a subscription that serves one `ctx.message` or `ctx.request`.
    handling: str | None = None  # The type of the exception that the code was handling when it asked for this.

    @property
    def ref(self) -> Ref:
        return self.step, self.invocation

    @property
    def was_cancelled(self) -> bool:
        """Whether its run has cancelled it, or it is a child that somebody has cancelled."""
        error = self.error and (self.error.type, self.error.message)
        return error in ((CANCELLED.type, CANCELLED.message), ("RunCancelled", cancelled_child(self.target)))


CANCELLED = Failure("CancelledError", "cancelled", "")


def cancelled_child(id: str | None) -> str:
    return f"the child run {id} was cancelled"
