"""`ctx.start` and `ctx.send`: a command to another run, which ends once that is accepted."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...errors import UsageError
from ...model.messages import Signal, Start
from ...model.names import MAX_BYTES, START_STEP, check_written, shorten
from ...model.queues import TICKET_BYTES
from ...model.records import Caller, Checkpoint, Kind, Run
from ...model.tags import checked, fault_in_tags
from ...model.tracing import context_of, has_outside_trace
from ...values.cbor import encode
from ...values.payloads import Format, Payload
from ..operation import Effects, Operation, OperationHandler
from ..operations import Operations

MOST_HELD_ABOVE = 32
_STORED = Format.STORED


class SendHandler(OperationHandler):
    def launch(self, effects: Effects, run: Run, operation: Operation) -> bool:
        if type(operation.request) is Start:
            operation.request.resume = operation.checkpoint.parked
            if run.unjoined:
                run.unjoined.pop(operation.request.id, None)
        return super().launch(effects, run, operation)


SEND = SendHandler(Kind.SEND)


def caller_for(run: Run, outside_trace: bool = False) -> Caller:
    return Caller(run.id, None, "run", context_of(run).traceparent, outside_trace)


def _generated_id(run: Run, checkpoint: Checkpoint) -> str:
    return f"{shorten(run.id, MAX_BYTES - 17)}.{run.idempotency_key(checkpoint)[:16]}"


def has_own_id(run: Run, checkpoint: Checkpoint) -> bool:
    """Whether it has started a run under an id that the code chose."""
    starts_run = checkpoint.kind is Kind.CHILD or checkpoint.step == START_STEP
    return starts_run and checkpoint.target != _generated_id(run, checkpoint)


def start_run(
    operations: Operations,
    workflow: Any,
    input: Any,
    id: str | None,
    detach: bool,
    handler: SendHandler,
    tags: Mapping[str, str] | None,
) -> Operation:
    """A child's operation lasts until its end. Any other ends once the run exists.

    The tags are not hashed, so new code may change them.
    """
    run, limits = operations.state.run, operations.state.limits
    workflow = getattr(workflow, "name", workflow)
    check_written(workflow, "the workflow's name")
    if tags is not None and (fault := fault_in_tags(tags)):
        raise UsageError(fault)
    payload = Payload(_STORED, encode(input, limits))
    if handler.awaits_run:
        checkpoint = operations.draft(handler.kind, workflow, (input, id, detach))
    else:
        checkpoint = operations.draft(Kind.SEND, START_STEP, (workflow, input, id))
    if id is None:
        id = _generated_id(run, checkpoint)
    else:
        check_written(id, "the new run's id")
    checkpoint.target, checkpoint.detached = id, detach
    caller = caller_for(run, has_outside_trace(operations.state.caller))
    message = Start(id, caller, None, run.link(checkpoint), workflow, payload, run.hops)
    if tags:
        message.tags = checked(tags)
    if handler.awaits_run and (run.place or run.held_above):
        own = {run.place.allowance: run.place.position[-TICKET_BYTES:]} if run.place else {}
        message.held_above = tuple((dict(run.held_above) | own).items())[-MOST_HELD_ABOVE:]
    return operations.issue(handler, checkpoint, message)


def send_signal(operations: Operations, id: str, name: str, value: Any) -> Operation:
    run, limits = operations.state.run, operations.state.limits
    check_written(id, "the run's id")
    check_written(name, "a signal's name")
    payload = Payload(_STORED, encode(value, limits))
    checkpoint = operations.draft(Kind.SEND, "ctx.send", (id, name, value))
    checkpoint.target = id
    return operations.issue(SEND, checkpoint, Signal(id, caller_for(run), None, run.link(checkpoint), name, payload))
