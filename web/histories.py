"""The histories that a run's reruns have replaced. The routes that read a run take `?history=` to read one of these."""

from datetime import datetime

from ..runtime.durations import to_datetime
from ..runtime.model.records import Status
from ..runtime.model.reruns import EarlierHistory
from ..topics.events import Part
from .call import HttpCall
from .journal import Who, run_with_journal


class ReplacedHistory(Part, rename={"step": "from"}):
    history: int
    status: Status  # The run's, when it was taken back.
    at: datetime
    caller: Who
    reason: str | None
    step: str | None
    invocation: int | None


class ReplacedHistories(Part):
    histories: list[ReplacedHistory]


async def listing(call: HttpCall) -> ReplacedHistories:
    run = await run_with_journal(call)
    return ReplacedHistories([_render(row) for row in await call.site.store.rows(EarlierHistory, run.id)])


def _render(row: EarlierHistory) -> ReplacedHistory:
    who = Who.of(row.caller)
    return ReplacedHistory(row.n, row.old.status, to_datetime(row.at), who, row.reason, row.step, row.invocation)
