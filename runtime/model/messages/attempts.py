"""Between a run and the queues of its tasks, and the heartbeats of all steps."""

from __future__ import annotations

from typing import Any, Self

from ...values.failures import Failure
from ..records import Checkpoint, Link, Run
from ..tasks import QueuedTask, place_of
from .addressed import ToLeader, ToOperation
from .limits import Leave, Release


class ToAttempt(ToOperation):
    """It counts only while this attempt is its step's current one."""

    attempt: int

    @classmethod
    def of(cls, link: Link, attempt: int, *fields: Any) -> Self:
        return cls(link.run, link.nonce, link.step, link.invocation, attempt, *fields)


class Heartbeat(ToAttempt):
    details: bytes


class ShareTask(ToAttempt):
    """A task with a key is enqueued only if that key has no result yet."""

    task: QueuedTask


class TaskLeased(ToAttempt):
    queue: str
    place: bytes
    worker: str


class TaskEnded(ToAttempt):
    """Without an output or an error, the attempt was withdrawn, given back or lost."""

    output: bytes | None = None
    error: Failure | None = None
    lost: bool = False


class ReviewTask(ToAttempt):
    """The run is to withdraw the attempt if its code now names another queue."""


class EnqueueTask(ToLeader):
    task: QueuedTask


class WithdrawTask(ToLeader):
    """It is answered with `TaskEnded`, once any worker that holds the attempt has stopped."""

    link: Link
    attempt: int
    queue: str
    place: bytes
    if_waiting: bool = False  # A worker that holds the attempt keeps it.

    @classmethod
    def of(cls, run: Run, checkpoint: Checkpoint, *, if_waiting: bool = False) -> WithdrawTask:
        attempt = checkpoint.attempt
        return cls(
            run.link(checkpoint), attempt, checkpoint.queue or "", place_of(run, checkpoint, attempt), if_waiting
        )


class AfterTasks(ToLeader):
    """Passes `then` on once no worker holds any of these attempts, each of which is a queue and a place."""

    attempts: tuple[tuple[str, bytes], ...]
    then: Release | Leave
