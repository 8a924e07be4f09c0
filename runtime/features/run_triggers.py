"""`RunTrigger`: the commit that changes a run's status also stores the start of each run that this sets off.

A stored start is handled exactly once, by whichever node holds its id, and a flood of them waits on disk.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import msgspec

from ..commit.commits import Commits
from ..commit.participant import Participant
from ..execution.definition import Definitions
from ..model.messages import Start
from ..model.records import RUN_TRIGGER_HOPS, Caller, Run, Status
from ..model.state import RunSummary, render_state
from ..settings import Settings
from ..store.batch import Batch
from ..values.payloads import Format, Payload


class RunTriggers(Participant):
    def __init__(self, commits: Commits, definitions: Definitions, limits: Settings, new_id: Callable[[], str]) -> None:
        self._commits = commits
        self._max_bytes = limits.max_message_bytes
        self._new_id = new_id
        self._alerting = {name for name, each in definitions.items() if each.run_triggers}
        self._by_status: defaultdict[Status, list[tuple[str, frozenset[str] | None]]] = defaultdict(list)
        for name, definition in definitions.items():
            for trigger in definition.run_triggers:
                for status in trigger.statuses:
                    self._by_status[status].append((name, trigger.workflows))

    async def batch_sealing(self, batch: Batch) -> None:
        before: dict[str, Status] = {}  # A run that gets a new history has two changes.
        for change in batch.changes if self._by_status else ():
            run = change.run
            if change.removed:
                if change.continues and change.before:
                    before[run.id] = change.before.status
            elif run.status in self._by_status and run.status is not (
                change.before.status if change.before else before.get(run.id)
            ):
                self._fire(batch, run)

    def _fire(self, batch: Batch, run: Run) -> None:
        # What follows from a `RunTrigger` sets off no other, except that one alerting workflow reports another, once.
        depth = run.hops // RUN_TRIGGER_HOPS
        if depth > (run.workflow in self._alerting):
            return
        wanted = {name: None for name, only in self._by_status[run.status] if only is None or run.workflow in only}
        wanted.pop(run.workflow, None)
        if not wanted:
            return
        payload, caller = self._input(run), Caller(run.id, None, "run_trigger")
        for name in wanted:
            start = Start(self._new_id(), caller, f"RunTrigger of {name}", None, name, payload)
            start.hops = (depth + 1) * RUN_TRIGGER_HOPS
            self._commits.queue.send(batch, start)

    def _input(self, run: Run) -> Payload:
        """An input that is too large would be refused, so the parts that can be large give way."""
        state = render_state(run, RunSummary)
        if len(data := msgspec.json.encode(state)) > self._max_bytes:
            state.progress = None
            if state.error:
                state.error.traceback, state.error.message = "", state.error.message[: self._max_bytes // 16]
            data = msgspec.json.encode(state)
        return Payload(Format.JSON, data)
