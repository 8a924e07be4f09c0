"""Turns a call of `ctx.step` or `ctx.atomic` into a checkpoint.

What the function carries is hashed and copied at the call, even if that is awaited much later. The checkpoint takes
its position when the call is awaited.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any, Self

from msgspec import Struct

from ..api.context import Context
from ..api.retry import Retry, check_retry
from ..api.task import Task, task_of
from ..durations import Duration, time_left
from ..errors import UsageError
from ..model.names import check_label
from ..model.records import Checkpoint
from ..structs import often_assigned
from ..values.added_fields import RecordedFields
from ..values.arguments import Arguments, Unhashable
from ..values.hashing import SCALARS, captured, input_hash
from . import mismatch
from .awaiting import CallSite
from .call import Call
from .captures import Captures, Clients, scalar_hash, scalars_in
from .copier import with_own_variables
from .kinds.lock import Lock
from .kinds.step import ATOMIC, STEP
from .large_values import GrowingLists, LargeValues
from .operation import Operation, OperationHandler
from .operations import Operations, hash_inputs
from .snapshot import Snapshot
from .state import RunState

_are_scalars = SCALARS.issuperset


@often_assigned
class StepCalls(Struct, eq=False):
    """What all calls of `ctx.step` in one execution share."""

    operations: Operations
    count: int = 0
    clients: Clients | None = None
    large: LargeValues | None = None
    recorded: dict[int | None, Checkpoint] | None = None  # By the number of the call, during a replay.
    growing: GrowingLists | None = None

    def large_values(self) -> LargeValues:
        self.large = self.large or LargeValues(self.operations.state.reaches.application)
        return self.large

    def next_recorded(self, state: RunState) -> Checkpoint | None:
        """The checkpoint that the newest call led to when it was first made."""
        if not state.recorded:
            self.recorded = self.growing = None
            return None
        if self.recorded is None:
            self.recorded = {each.call: each for each in state.recorded}
            self.growing = GrowingLists(state.reaches.application)
        return self.recorded.pop(self.count, None)


@often_assigned
class StepCall(Struct, eq=False):
    _calls: StepCalls
    _site: CallSite
    _name: str
    _fn: Any
    _args: tuple[Any, ...]
    _retry: Retry | None = None
    _timeout: Duration | None = None
    _key: str | None = None
    _number: int = 0
    _digest: bytes = b""
    _inputs: StepInputs | None = None  # None if there is nothing to copy, as for a plain function of scalars.

    def take_inputs(self, ctx: Context[Any]) -> Self:
        calls, fn, args = self._calls, self._fn, self._args
        state = calls.operations.state
        self._number = calls.count = calls.count + 1
        recorded = calls.next_recorded(state) if state.recorded or calls.growing else None
        if _are_scalars(map(type, args)) and not _carries_values(fn):
            self._digest = input_hash(args, state.limits)
        else:
            inputs = self._inputs = StepInputs(calls, state, ctx, self._site, self._number, fn, args)
            inputs.take(recorded, has_key=self._key is not None)
            self._digest, self._args = inputs.digest, inputs.args
        return self

    def step(self) -> Awaitable[Any]:
        retry, timeout = self._retry, self._timeout
        if retry is None:
            retry = self._calls.operations.state.definition.cls.retry
        else:
            check_retry(retry)
        call = Call(self._fn, self._args, retry, None if timeout is None else time_left(timeout))
        return self._issue(STEP, call) if self._key is None else self._step_with_key(self._key, call)

    def atomic(self) -> Awaitable[Any]:
        call, name = Call(self._fn, self._args, None, None, is_atomic=True), self._name
        if call.task:
            raise UsageError(f"the atomic {name!r} cannot be a task, since it runs inside the engine's commit")
        if call.traits.is_async:
            raise UsageError(f"the body of atomic {name!r} cannot await: write `def`, and do I/O in a step")
        return self._issue(ATOMIC, call)

    async def _step_with_key(self, key: str, call: Call) -> Any:
        operations, captures = self._calls.operations, self._inputs and self._inputs.captures
        check_label(key, "a step's key")
        recorded = operations.state.recorded
        was_accepted = recorded and recorded[0].fields is None  # Format 1 did not check this.
        if captures and captures.unhashable and not was_accepted:
            raise UsageError(
                f"step {self._name!r} has a key, so its input must be hashed by value, but it holds "
                f"{captures.unhashable}, at {self._site.line}. Convert that to a type that can be stored. "
                "If it is a client, keep it in a module's variable or on `self`."
            )
        async with Lock(operations, "ctx.key", f"key:{key}", 1):
            return await self._issue(STEP, call)

    def _issue(self, handler: OperationHandler, call: Call) -> Operation:
        operations, name, inputs = self._calls.operations, self._name, self._inputs
        state = operations.state
        if type(name) is not str or name not in operations.invocations:
            check_label(name, "a step's name")
            name = str.__str__(name)  # A StrEnum becomes plain text.
        checkpoint = operations.checkpoint(handler.kind, name, self._digest, inputs.fields if inputs else b"")
        checkpoint.key, checkpoint.call = self._key, self._number
        recorded = state.recorded[0] if state.recorded else None
        if recorded and recorded.fields is None:
            self._hash_as_format_1(checkpoint, recorded)
        elif inputs:
            inputs.record_captures(checkpoint, recorded)
        if inputs and not (recorded and recorded.completed_at):
            call.fn, call.args = inputs.copies or inputs.copy()
            if inputs.snapshot:
                call.fn = inputs.snapshot.guard(call.fn, name, call.traits.is_async, handler is ATOMIC)
        return operations.issue(handler, checkpoint, call, self._site)

    def _hash_as_format_1(self, checkpoint: Checkpoint, recorded: Checkpoint) -> None:
        """Format 1 hashed the values as they were when the call was awaited, and only the immutable variables."""
        fn, args = _flattened(self._fn, self._args)
        limits = self._calls.operations.state.limits
        checkpoint.fields, checkpoint.input_hash = None, hash_inputs(args, recorded, limits)[0]
        if type(fn) is FunctionType and recorded.captured:
            checkpoint.captured = captured(fn)


class StepInputs(Struct, eq=False):
    """The hashes and copies of a call's arguments, and of what its function carries."""

    _calls: StepCalls
    _state: RunState
    _ctx: Context[Any]
    _site: CallSite
    _number: int
    _fn: Any
    args: tuple[Any, ...]
    digest: bytes = b""
    fields: bytes = b""
    captures: Captures | None = None
    snapshot: Snapshot | None = None
    copies: tuple[Any, tuple[Any, ...]] | None = None
    _own_args: tuple[Any, ...] | None = None  # The arguments, if they are copies or need none.
    _captured: dict[str, bytes] | None = None
    _carries: bool = False

    def take(self, recorded: Checkpoint | None, has_key: bool) -> None:
        will_run = recorded is None or not recorded.completed_at  # A step that has finished needs no copies.
        is_partial = False
        if _are_scalars(map(type, self.args)) and not isinstance(self._fn, partial):
            self.digest, self._own_args = input_hash(self.args, self._state.limits), self.args
        elif not self._hash_stored(recorded, will_run) or has_key:  # A key may have been used under format 1.
            is_partial = self._hash_canonical(recorded)
        self._carries = is_partial or _carries_values(self._fn)
        if self._carries:
            self._hash_captures(recorded.fields if recorded else None, is_partial)
        if will_run:
            self.copy()
            if self._own_args and not self._state.recorded:
                self.args = self._own_args  # The originals need not stay in memory while the step runs.

    def _hash_stored(self, recorded: Checkpoint | None, will_run: bool) -> bool:
        """Hash and copy the arguments by their stored form. False if they have none, or had none when recorded."""
        fields, is_partial = recorded.fields if recorded else None, isinstance(self._fn, partial)
        args = _flattened(self._fn, self.args)[1] if is_partial else self.args
        growing = None if will_run else self._calls.growing
        arguments = Arguments(fields, wants_copies=will_run and not is_partial)
        try:
            self.digest = arguments.hash(args, partial(growing.hash_items, fields) if growing else None)
        except Unhashable:
            return False
        self.fields = arguments.fields.noted
        self._own_args = None if arguments.copies is None else tuple(arguments.copies)
        return recorded is None or recorded.input_hash == self.digest

    def _hash_canonical(self, recorded: Checkpoint | None) -> bool:
        """True if some part of the arguments has counted by its type alone."""
        canonical = RecordedFields(recorded.fields if recorded else None)
        self.digest = input_hash(_flattened(self._fn, self.args)[1], self._state.limits, canonical)
        self.fields = canonical.noted
        return canonical.is_partial

    def _hash_captures(self, recorded_fields: bytes | None, with_arguments: bool) -> None:
        state, calls = self._state, self._calls
        if calls.count < state.limits.max_journal_entries:  # A wide `gather` is slow, but no spin.
            state.watchdog.progress += 1
        fn = self._fn
        if not with_arguments:
            if type(fn) is MethodType and fn.__self__ is state.workflow and not state.reaches.assigned_in_loops:
                return
            if (scalars := scalars_in(fn, state.reaches.application)) is not None:
                self._captured = {name: scalar_hash(value) for name, value in scalars.items()}
                return
        calls.clients = calls.clients or Clients()
        captures = self.captures = Captures(state, self._number, calls.clients, calls.large_values(), recorded_fields)
        self._captured = captures.hashes
        captures.add_function(self._fn)
        if with_arguments:
            captures.add_arguments(self.args)
        captures.add_loop_attributes()
        self.fields += captures.noted

    def copy(self) -> tuple[Any, tuple[Any, ...]]:
        fn, own = self._fn, self._own_args
        if own is not None and self._captured and not self.captures and fn.__code__.co_name == "<lambda>":
            fn = with_own_variables(fn)
        elif self._carries or own is None:
            self.snapshot = Snapshot(
                self._state.reaches, self._ctx, self._site, self._calls.large_values(), self._number
            )
            if task_of(fn):  # Its function is imported by name, so only the arguments travel.
                args = self.args
                while isinstance(fn, partial) and not fn.keywords:
                    args, fn = (*fn.args, *args), fn.func
                self.copies = fn, self.snapshot.take(None, args, own_args=False)[1]
                self.snapshot = None
                return self.copies
            fn, own = self.snapshot.take(fn, self.args if own is None else own, own_args=own is not None)
        self.copies = fn, own
        return self.copies

    def record_captures(self, asked: Checkpoint, recorded: Checkpoint | None) -> None:
        """On a replay, it also compares the clients that the function carries with those that it had."""
        asked.captured, captures = self._captured or None, self.captures
        if captures is None:
            return
        clients = captures.clients
        for name, cls in captures.lone_clients.items():
            then = recorded and recorded.captured and recorded.captured.get(name)
            if then and then != captures.hashes[name]:
                clients.differences.setdefault(cls, mismatch.other_object(asked, cls, self._site.line))
                captures.hashes[name] = then
        for cls, difference in clients.differences.items():
            if clients.counts[cls] > 1:
                self._state.loop.block("ReplayMismatch", difference)


def _carries_values(fn: Callable[..., Any]) -> bool:
    if type(fn) is not FunctionType:
        return not isinstance(fn, Task)
    return bool(fn.__closure__ or ("<" in fn.__qualname__ and (fn.__defaults__ or fn.__kwdefaults__)))


def _flattened(fn: Any, args: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    while isinstance(fn, partial):
        fn, args = fn.func, (*fn.args, *args, *sorted(fn.keywords.items()))
    return fn, args
