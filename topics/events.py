"""The events that clients see, rendered from the store's records. Every surface shows these same ones."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from datetime import datetime
from typing import Any, ClassVar, Literal

import msgspec
from blake3 import blake3

from ..runtime import Definition
from ..runtime.api.storable import storable
from ..runtime.durations import to_datetime
from ..runtime.errors import Code
from ..runtime.model.chunks import Chunk
from ..runtime.model.names import escape
from ..runtime.model.records import Blob, Cause, Checkpoint, Cost, Kind, Run, Status, StepStatus, Turn
from ..runtime.model.reruns import RerunPlan
from ..runtime.model.state import Error as Error
from ..runtime.model.state import Part as Part
from ..runtime.model.state import RunSummary, raw_json, render_state, time_of
from ..runtime.model.state import WaitingFor as WaitingFor
from ..runtime.model.state import error_of as error_of
from .commands import QUERY, UPDATE, CommandSpec
from .grammar import Channel

to_json = msgspec.json.Encoder().encode

RESULT_ENVELOPE_BYTES = 2048


class ValueRef(Part, omit_defaults=True):
    """Stands for a value that is too large for a message. HTTP serves it."""

    size: int
    blake3: str
    href: str | None = None  # Over HTTP: where the value is, from the API's root.


class RunEvent(Part):
    """Application values in an event are raw JSON when we send it, and parsed when a client reads it."""

    CHANNEL: ClassVar[Channel]

    id: str
    seq: int

    @property
    def subtopic(self) -> str:
        """Each kind of event has its own."""
        raise NotImplementedError


class StateEvent(RunSummary):
    """A run's status, and what it waits for."""

    CHANNEL: ClassVar[Channel] = Channel.STATE

    @property
    def subtopic(self) -> str:
        return f"{self.id}/events/state"


# So a workflow with a `RunTrigger` can declare it as its input, and pass it to a step.
storable(
    StateEvent,
    dump=lambda state: msgspec.json.decode(to_json(state)),
    load=lambda data: msgspec.convert(data, StateEvent),
)


class Unread(Part):
    """Signals of one name, or messages on one filter, that a run took and did not read."""

    kind: str
    name: str | None
    count: int


class ResultEvent(RunEvent, omit_defaults=True):
    """How a run has ended, with its result or its error."""

    CHANNEL = Channel.RESULT

    workflow: str
    status: Status
    result: Any
    error: Error | None
    cost: Cost
    completed_at: datetime
    result_ref: ValueRef | None = None
    unread: list[Unread] = msgspec.field(default_factory=list)

    @property
    def subtopic(self) -> str:
        return f"{self.id}/events/result"


class StepEvent(RunEvent, omit_defaults=True):
    """One step of a run: pending, or with its output or its error."""

    CHANNEL = Channel.STEP

    step: str
    invocation: int
    kind: Kind
    status: StepStatus
    attempt: int
    turn: int
    idempotency_key: str
    input_hash: str
    output: Any
    error: Error | None
    cost: Cost
    started_at: datetime
    completed_at: datetime | None
    output_ref: ValueRef | None = None
    target: str | None = None
    cancelled: bool = False  # Why it is `failed`: the run has cancelled it, or it is a child that was cancelled.
    detached: bool = False
    worker: str | None = None  # Of a task: the one that was given its newest attempt.

    @property
    def subtopic(self) -> str:
        return f"{self.id}/events/step/{escape(self.step)}/{self.invocation}"


class TurnEvent(RunEvent):
    """One turn of a run, which lasts from a wake-up to the next durable wait or the end."""

    CHANNEL = Channel.TURN

    turn: int
    status: Literal["running", "completed"]
    cause: Cause
    steps: int
    cost: Cost
    started_at: datetime
    completed_at: datetime | None

    @property
    def subtopic(self) -> str:
        return f"{self.id}/events/turn/{self.turn}"


Event = StateEvent | ResultEvent | StepEvent | TurnEvent


class StreamEvent(Part):
    """What a step has given to `memo.emit`. It is not stored, and so has no `seq`."""

    step: str
    invocation: int
    attempt: int
    n: int
    value: Any


class AnswerEvent(Part, kw_only=True, omit_defaults=True):
    payload_hash: str | None = None  # Tells apart the answers to commands on one topic.


class AcceptedEvent(AnswerEvent):
    topic: str
    client_id: str | None
    id: str
    duplicate: bool
    plan: RerunPlan | None = None  # Of a rerun.


class RejectedEvent(AnswerEvent):
    topic: str
    client_id: str | None
    code: Code
    message: str


class ReplyError(Part):
    type: str  # The exception's class, or a rejection's code.
    message: str


class ReplyEvent(Part, omit_defaults=True):
    """A reply has either a result or an error."""

    result: Any = None
    error: ReplyError | None = None


class HandlerDefinition(Part):
    """An update or a query, with the schemas of what it takes and gives."""

    description: str
    value: dict[str, Any]
    result: dict[str, Any]


class DefinitionEvent(Part):
    name: str
    description: str
    input: dict[str, Any]
    signals: dict[str, dict[str, Any]]
    any_signal: bool  # Whether names that `signals` does not list are accepted too.
    updates: dict[str, HandlerDefinition]
    queries: dict[str, HandlerDefinition]


def state_of(run: Run) -> StateEvent:
    return render_state(run, StateEvent)


def result_of(run: Run, blobs: Mapping[bytes, bytes], max_bytes: int | None) -> ResultEvent:
    """A result that is not in `blobs`, or that is over `max_bytes` as JSON, appears as a reference."""
    stored = run.result
    result = raw_json(blobs.get(stored.hash) if isinstance(stored, Blob) else stored)
    event = ResultEvent(
        run.id,
        run.state_seq + 1,
        run.workflow,
        run.status,
        result,
        error_of(run.error),
        run.cost or {},
        to_datetime(run.completed_at or 0),
    )
    if run.leftovers:
        event.unread = [Unread(each.kind, each.name, each.count) for each in run.leftovers]
    if stored and (
        result is None or (max_bytes and len(result) > max_bytes - min(RESULT_ENVELOPE_BYTES, max_bytes // 2))
    ):
        event.result, event.result_ref = None, _ref(stored)
    return event


def step_of(run: Run, checkpoint: Checkpoint) -> StepEvent:
    output = checkpoint.output
    return StepEvent(
        run.id,
        checkpoint.seq,
        checkpoint.step,
        checkpoint.invocation,
        checkpoint.kind,
        checkpoint.status,
        checkpoint.attempt,
        checkpoint.turn,
        run.idempotency_key(checkpoint),
        checkpoint.input_hash.hex(),
        None if isinstance(output, Blob) else raw_json(output),
        error_of(checkpoint.error),
        checkpoint.cost or {},
        to_datetime(checkpoint.started_at),
        time_of(checkpoint.completed_at),
        _ref(output) if isinstance(output, Blob) else None,
        checkpoint.target,
        checkpoint.error is not None and checkpoint.was_cancelled,
        checkpoint.detached,
        checkpoint.worker,
    )


def turn_of(run: Run, turn: Turn) -> TurnEvent:
    return TurnEvent(
        run.id,
        turn.seq,
        turn.n,
        "running" if turn.completed_at is None else "completed",
        turn.cause,
        turn.steps,
        turn.cost or {},
        to_datetime(turn.started_at),
        time_of(turn.completed_at),
    )


def stream_event_of(chunk: Chunk) -> StreamEvent:
    return StreamEvent(chunk.step, chunk.invocation, chunk.attempt, chunk.n, msgspec.Raw(chunk.value))


def definition_of(definition: Definition) -> DefinitionEvent:
    cls = definition.cls
    signals = {name: shape.schema() for name, shape in definition.signals.items()}
    description = inspect.cleandoc(cls.__doc__ or "")
    updates, queries = (
        {
            name: HandlerDefinition(each.description, each.value.schema(), each.result_schema)
            for name, each in handlers.items()
        }
        for handlers in (definition.updates, definition.queries)
    )
    return DefinitionEvent(
        definition.name, description, definition.input.schema(), signals, cls.signals is None, updates, queries
    )


def handlers_for(definition: DefinitionEvent, spec: CommandSpec) -> dict[str, HandlerDefinition]:
    return {UPDATE: definition.updates, QUERY: definition.queries}.get(spec, {})


def value_schemas(definition: DefinitionEvent, spec: CommandSpec) -> dict[str, dict[str, Any]]:
    """Of a workflow's signals, updates or queries, by name."""
    handlers = handlers_for(definition, spec)
    return {name: each.value for name, each in handlers.items()} if spec.replies else definition.signals


def _ref(value: Blob | bytes) -> ValueRef:
    if isinstance(value, Blob):
        return ValueRef(value.size, value.hash.hex())
    return ValueRef(len(value), blake3(value).hexdigest())
