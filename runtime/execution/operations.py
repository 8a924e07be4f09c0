"""The operations that a run has asked for, from the call until the outcome.

On replay each one is checked against its record instead of being asked for again.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from msgspec import Struct

from ..errors import UnreadableValue
from ..model.entries import BackedOff, Finished
from ..model.journal import Blobs, data_of
from ..model.messages import EngineMessage
from ..model.records import Checkpoint, Kind, Ref, Wait
from ..sandbox.stacks import user_line
from ..settings import Settings
from ..structs import often_assigned
from ..values import failures
from ..values.added_fields import RecordedFields, hashed_before
from ..values.arguments import Arguments, Unhashable
from ..values.hashing import SCALARS, input_hash
from . import mismatch
from .awaiting import CallSite
from .call import Call
from .operation import Action, Operation, OperationHandler
from .outcome import StepTraceback
from .state import RunState

CARRIED_KEYS = 1000
_ISSUE = Action.ISSUE


@often_assigned
class Operations(Struct, eq=False):
    state: RunState
    position: int = 0
    invocations: dict[str, int] = {}
    pending: dict[Ref, Operation] = {}
    held: dict[Ref, Operation] = {}  # The locks and subscriptions that the run holds.
    busy: int = 0  # How many of the pending ones make the run `running`.
    queued: dict[Ref, str] = {}  # Those of them that wait for a worker, with their queues.
    actions: list[tuple[Action, Operation]] = []  # For the driver to carry out.
    shared: dict[str, tuple[Checkpoint, bytes]] = {}  # The newest steps with a key, and their outputs.

    def issue(
        self,
        handler: OperationHandler,
        checkpoint: Checkpoint,
        request: Call | EngineMessage,
        site: CallSite | None = None,
    ) -> Operation:
        """Ask for the operation that `checkpoint` describes; `draft` made it."""
        state = self.state
        loop = state.loop
        operation = Operation(loop=loop)
        loop.adopt(operation)
        checkpoint.handling = loop.handling
        if state.replaying:
            recorded = state.recorded.popleft() if state.recorded else None
            if difference := mismatch.between(recorded, checkpoint):
                line = site.line if site else user_line(sys._getframe())
                loop.block("ReplayMismatch", f"{difference} The call is at {line}")
            checkpoint = recorded or checkpoint
            if checkpoint.queue is not None and checkpoint.worker is None:
                self.queued[checkpoint.step, checkpoint.invocation] = checkpoint.queue
        elif self.position >= state.limits.max_journal_entries:
            loop.block("JournalFull", journal_full(state.limits))
        self.position += 1
        self.invocations[checkpoint.step] = checkpoint.invocation
        state.watchdog.progress += 1
        operation.checkpoint, operation.request, operation.actions = checkpoint, request, self.actions
        operation.handler, operation.backoff, operation.cancelling = handler, None, False
        self.pending[checkpoint.step, checkpoint.invocation] = operation
        self.actions.append((_ISSUE, operation))
        if handler.is_wait:
            state.waits.add(operation.order, Wait(str(checkpoint.kind), checkpoint.target))
        else:
            self.busy += 1
        if state.replaying and not state.recorded and state.entry >= state.run.activated:
            # A rerun has kept only some of what this entry led to, and that was the last of it. The rest is new.
            state.replaying, state.recorded = False, None
            self.actions[:] = [each for each in self.actions if each[0] is Action.RELEASE]
        return operation

    def draft(self, kind: Kind, step: str, inputs: tuple[Any, ...]) -> Checkpoint:
        recorded = self.state.recorded[0] if self.state.recorded else None
        return self.checkpoint(kind, step, *hash_inputs(inputs, recorded, self.state.limits))

    def checkpoint(self, kind: Kind, step: str, digest: bytes, fields: bytes) -> Checkpoint:
        invocation = self.invocations.get(step, 0) + 1
        return Checkpoint(
            step, invocation, kind, self.position, self.state.entry, digest, self.state.loop.wall, fields=fields
        )

    def hold(self, operation: Operation) -> None:
        self.held[operation.checkpoint.step, operation.checkpoint.invocation] = operation

    def release(self, operation: Operation) -> None:
        del self.held[operation.checkpoint.step, operation.checkpoint.invocation]
        self.actions.append((Action.RELEASE, operation))

    def keep_shared(self, checkpoint: Checkpoint, blobs: Blobs) -> None:
        """Remember a keyed step's result, for `continue_as_new` to carry over."""
        if checkpoint.key is not None and checkpoint.output is not None:
            self.shared[checkpoint.key] = checkpoint, data_of(checkpoint.output, blobs)
            if len(self.shared) > CARRIED_KEYS:
                del self.shared[next(iter(self.shared))]

    def finish(self, entry: Finished, blobs: Blobs) -> None:
        operation = self.pending.pop((entry.step, entry.invocation))
        checkpoint = operation.checkpoint
        if operation.backoff:
            operation.backoff.cancel()
        if operation.backoff or operation.handler.is_wait:
            self.state.waits.remove(operation.order)
        else:
            self.busy -= 1
        if not self.state.replaying:
            entry.cancelled = operation.cancelling
        elif entry.cancelled != operation.cancelling:
            self.state.loop.block("ReplayMismatch", mismatch.cancellation(checkpoint, entry.cancelled))
        if checkpoint.key is not None:
            self.keep_shared(checkpoint, blobs)
        if operation.cancelling:
            operation.confirm_cancel()
        elif checkpoint.error is not None:
            operation.set_exception(self._rebuild(checkpoint.error))
        else:
            operation.set_result(
                None if checkpoint.output is None else self.state.read(data_of(checkpoint.output, blobs))
            )

    def back_off(self, entry: BackedOff) -> None:
        operation = self.pending[entry.step, entry.invocation]

        def retry() -> None:
            operation.backoff = None
            self.state.waits.remove(operation.order)
            self.busy += 1
            self.actions.append((Action.RETRY, operation))

        self.busy -= 1
        self.state.waits.add(operation.order, Wait("retry", entry.step, entry.due - entry.steady + entry.at))
        operation.backoff = self.state.loop.call_when(entry.due, retry)
        if operation.cancelling:
            self.actions.append((Action.STOP, operation))

    def _rebuild(self, failure: failures.Failure) -> Exception:
        try:
            error = failures.rebuild(failure)
        except UnreadableValue as unreadable:
            self.state.loop.block("UnreadableValue", f"{unreadable}. Restore the class, then resume.")
        if failure.traceback:
            BaseException.__setattr__(error, "__cause__", StepTraceback(failure.traceback))
        return error


def hash_inputs(inputs: tuple[Any, ...], recorded: Checkpoint | None, limits: Settings) -> tuple[bytes, bytes]:
    """The input hash of an operation other than a step, and the fields that it covers."""
    fields = recorded.fields if recorded else None
    if SCALARS.issuperset(map(type, inputs)):
        return input_hash(inputs, limits), b""
    with suppress(Unhashable):
        arguments = Arguments(fields)
        digest = arguments.hash(inputs)
        if recorded is None or digest == recorded.input_hash:
            return digest, arguments.fields.noted
    canonical = RecordedFields(fields)
    digest = input_hash(inputs, limits, canonical=canonical)
    if recorded and recorded.fields is None and digest != recorded.input_hash:
        digest = recorded.input_hash if hashed_before(inputs, recorded.input_hash, limits) else digest
    return digest, canonical.noted


def journal_full(limits: Settings) -> str:
    return (
        f"The run has reached the limit of {limits.max_journal_entries:,} journal entries. Raise "
        "max_journal_entries and resume it, and let long-lived runs call ctx.continue_as_new()."
    )
