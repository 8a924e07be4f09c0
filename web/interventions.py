"""Each time that a run was blocked, paused, resumed, cancelled, rerun or restarted."""

from datetime import datetime

from ..runtime.durations import to_datetime
from ..runtime.model.interventions import Intervention, InterventionKind
from ..topics.events import Error, Part, error_of
from .call import HttpCall
from .journal import Who, run_with_journal


class InterventionEvent(Part, omit_defaults=True):
    n: int
    kind: InterventionKind
    at: datetime
    attempt: int
    caller: Who | None = None
    reason: str | None = None
    error: Error | None = None
    step: str | None = None
    invocation: int | None = None
    force: bool = False


class InterventionPage(Part):
    interventions: list[InterventionEvent]
    cursor: str | None


async def page(call: HttpCall) -> InterventionPage:
    limit, after = call.limit, call.number("cursor" if call.query.get("cursor") else "after") or 0
    run = await run_with_journal(call)
    rows = await call.site.runtime.interventions(run, after, limit)
    more = bool(rows) and rows[-1].n < run.interventions
    return InterventionPage([_render(row) for row in rows], str(rows[-1].n) if more else None)


def _render(row: Intervention) -> InterventionEvent:
    at, who, error = to_datetime(row.at), Who.of(row.caller) if row.caller else None, error_of(row.error)
    return InterventionEvent(
        row.n, row.kind, at, row.attempt, who, row.reason, error, row.step, row.invocation, row.force
    )
