"""Puts a device's message into a run's inbox, if the run's `where` lets it in."""

from __future__ import annotations

from dataclasses import dataclass

from ...commit.participant import Handlers, Participant
from ...errors import Code, Rejected
from ...model.entries import Delivered
from ...model.messages import Deliver, Unlisten
from ...model.records import Caller, Run
from ...runs.cache import LoadedRun
from ...runs.component import RunComponent
from ...runs.predicates import Predicates
from ...runs.rejections import Rejections
from ...runs.replays import Replays


@dataclass(eq=False)
class InboxDeliveries(RunComponent, Participant):
    _replays: Replays
    _predicates: Predicates
    _rejections: Rejections

    def handlers(self) -> Handlers:
        return {Deliver: self._deliver}

    async def _deliver(self, deliver: Deliver) -> None:
        commits, loaded = self._commits, await self._runs.find(deliver.id)
        if loaded is None or loaded.run.ended is not None or not _is_for(loaded.run, deliver):
            return
        entry = Delivered(
            commits.wall,
            commits.steady,
            loaded.run.attempt,
            deliver.invocation,
            deliver.topic,
            deliver.payload,
            deliver.retained,
            properties=deliver.properties,
            sender=deliver.sender,
        )
        if execution := await self._replays.wake(loaded):
            self._driver.tick(loaded, execution, deliver.arrived_after)  # A timer may open the inbox, with its `where`.
        if loaded.execution and not self._predicates.admits(loaded, loaded.execution, entry, deliver.payload):
            return
        if loaded.change and loaded.change.removed:  # The run has just continued as new.
            commits.handle_next([deliver])
        elif loaded.run.ended is None and (loaded.execution is None or loaded.execution.inboxes.get(entry.invocation)):
            try:
                self._check_room(loaded, deliver)
            except Rejected as overflow:
                self._rejections.keep(deliver.topic, Caller(), overflow)
                return
            entry.payload = self._runs.change(loaded).keep(deliver.payload)
            loaded.run.unread += 1
            self._driver.record(loaded, entry, deliver.arrived_after)

    def _check_room(self, loaded: LoadedRun, deliver: Deliver) -> None:
        """A subscription with no open inbox may never get one, so it ends at the limit, and holds up nothing else."""
        inboxes, limit = loaded.execution.inboxes if loaded.execution else None, self._runner.limits.max_unread_signals
        if inboxes is None or deliver.invocation in inboxes.open:
            self._driver.check_room(loaded)
        elif (listener := inboxes.get(deliver.invocation)) and listener.mailbox.size >= limit:
            self._commits.post(Unlisten(deliver.nonce, deliver.invocation))
            raise Rejected(
                Code.TOO_LARGE,
                f"run {loaded.run.id} keeps {limit:,} messages for an inbox that it has not opened again, "
                "which is the limit; it takes no more of these until it does",
            )


def _is_for(run: Run, deliver: Deliver) -> bool:
    identity = (deliver.nonce, deliver.invocation)
    return (
        run.nonce == deliver.nonce
        or any(each.identity == identity for each in run.inherited)
        or any(part.nonce == deliver.nonce and deliver.invocation <= part.last_inbox for part in run.kept_parts)
    )
