"""OpenTelemetry spans for runs, turns and steps.

A run outlives processes, so no span is held open. Each is made whole from the record that ends it.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from ...runtime import Batch, Change, Participant, Runtime
from ...runtime.model.records import Checkpoint, Run, StepStatus, Turn
from ...runtime.model.tracing import context_of, read_traceparent, span_id
from ...runtime.values.failures import Failure
from .endings import changed_steps, ended_turns, ends_run

QUEUED_SPANS = 16_384  # While the collector is slower than that, spans are dropped and runs go on.

_SCOPE = InstrumentationScope("mqttflow")

_Timed = Checkpoint | Turn | Run


@asynccontextmanager
async def exporting(runtime: Runtime, exporter: SpanExporter | None = None) -> AsyncIterator[None]:
    """By default over OTLP/HTTP, as the standard `OTEL_*` variables say."""
    processor = BatchSpanProcessor(exporter or OTLPSpanExporter(), max_queue_size=QUEUED_SPANS)
    resource = Resource.create({SERVICE_NAME: "mqttflow"}).merge(OTELResourceDetector().detect())

    runtime.join(export := _Export(processor, resource))
    try:
        yield
    finally:
        runtime.leave(export)
        await asyncio.to_thread(processor.shutdown)


class _Export(Participant):
    def __init__(self, processor: BatchSpanProcessor, resource: Resource) -> None:
        self._processor = processor
        self._resource = resource
        self._resumed: set[bytes] = set()  # The nonces of unfinished runs that had failed.

    def batch_committed(self, batch: Batch) -> None:
        for change in batch.changes:
            run = change.run
            if change.before and change.before.ended is not None:
                self._resumed.add(run.nonce)
            for span in _Spans(change, self._resource).ended(again=run.nonce in self._resumed):
                self._processor.on_end(span)
            if run.ended is not None or change.removed:
                self._resumed.discard(run.nonce)


class _Spans:
    def __init__(self, change: Change, resource: Resource) -> None:
        self._change = change
        self._run = change.run
        self._context = context_of(change.run)
        self._resource = resource

    def ended(self, *, again: bool) -> Iterator[ReadableSpan]:
        change, run, own = self._change, self._run, self._context.span
        if not int(self._context.flags, 16) & trace.TraceFlags.SAMPLED:
            return
        for step in changed_steps(change):
            if step.status is not StepStatus.PENDING:
                facts = {
                    "step": step.step,
                    "invocation": step.invocation,
                    "kind": step.kind.value,
                    "attempt": step.attempt,
                }
                error, more = (None, {"status": "cancelled"}) if step.was_cancelled else (step.error, {})
                id, turn_id = span_id(run, "step", step.seq), span_id(run, "turn", step.turn)
                yield self._span(f"step {step.step}", id, turn_id, step, error, facts | more)
        for turn in ended_turns(change):
            yield self._span(f"turn {turn.cause}", span_id(run, "turn", turn.n), own, turn, None, {"turn": turn.n})
        has_ended = ends_run(change)
        if has_ended or (change.continues and change.removed and run.ended is None):
            outer = read_traceparent(run.traceparent)
            # A run that failed and was resumed has sent its span already, so its next ending goes below that.
            id, parent = (span_id(run, "run", run.seq), own) if again else (own, outer.span if outer else None)
            status = run.status.value if has_ended else "rerun" if change.is_archived else "continued"
            yield self._span(f"run {run.workflow}", id, parent, run, run.error, {"status": status})

    def _span(
        self, name: str, id: str, parent: str | None, record: _Timed, error: Failure | None, more: dict[str, Any]
    ) -> ReadableSpan:
        """One span. For an error it gives only the type, since the message may quote a payload."""
        # A run that a new history replaces has no end of its own, and ends with its last turn.
        start, end = record.started_at, record.completed_at or self._run.turn.completed_at
        facts = {"run_id": self._run.id, "workflow": self._run.workflow, **more}
        attributes: dict[str, str | float] = {f"mqttflow.{key}": value for key, value in facts.items()}
        attributes |= {f"mqttflow.cost.{unit}": float(amount) for unit, amount in (record.cost or {}).items()}
        if error:
            attributes["error.type"] = error.type
        return ReadableSpan(
            name,
            self._span_context(id),
            self._span_context(parent) if parent else None,
            self._resource,
            attributes,
            status=trace.Status(trace.StatusCode.ERROR if error else trace.StatusCode.UNSET),
            start_time=start * 1000,
            end_time=max(start, end or start) * 1000,
            instrumentation_scope=_SCOPE,
        )

    def _span_context(self, id: str) -> trace.SpanContext:
        flags = trace.TraceFlags(trace.TraceFlags.SAMPLED)
        return trace.SpanContext(int(self._context.trace, 16), int(id, 16), is_remote=False, trace_flags=flags)
