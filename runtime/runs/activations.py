"""Entries on their way into a run's code."""

from __future__ import annotations

from time import perf_counter

from ..commit.commits import Commits
from ..execution.execution import Execution
from ..execution.runner import Activation
from ..model.entries import AnyEntry, Cancelled, Carried, Delivered, Finished, Signalled, Updated
from ..model.journal import Blobs
from ..model.records import Cause
from ..store.batch import Change
from .cache import LoadedRun

_ENTRY_CAUSES = {
    Signalled: Cause.SIGNAL,
    Updated: Cause.UPDATE,
    Carried: Cause.SIGNAL,
    Delivered: Cause.MESSAGE,
    Cancelled: Cause.CANCEL,
}


class PendingActivation(Activation):
    loaded: LoadedRun
    change: Change
    cause: Cause | None  # The cause of the turn that begins if the code does anything.
    goes_on_in: Commits | None = None  # Set if later entries have been recorded behind this one.
    ran_out_of_time: bool = False

    def perform(self) -> None:
        """It goes on to the later entries until one may begin a turn or leaves something to apply, or time is up."""
        execution, n = self.execution, self.n
        execution.activate(n, self.entry, self.blobs)
        while self.goes_on_in is not None and (n := n + 1) < self.loaded.run.entries:
            if self.cause or _has_effects(execution):
                break
            if perf_counter() > self.goes_on_in.yield_at:
                self.ran_out_of_time = True
                break
            execution.state.watchdog.progress += 1
            execution.activate(n, self.change.entries[n], self.blobs)


def activation_of(
    loaded: LoadedRun, execution: Execution, change: Change, entry: AnyEntry, blobs: Blobs
) -> PendingActivation:
    run, cause = loaded.run, None
    if run.turn.completed_at is not None:
        if isinstance(entry, Finished):
            cause = execution.operations.pending[entry.step, entry.invocation].handler.cause
        else:
            cause = _ENTRY_CAUSES.get(type(entry), Cause.TIMER)
    return PendingActivation(execution, run.activated, entry, blobs, loaded, change, cause)


def _has_effects(execution: Execution) -> bool:
    """Whether the driver would find anything to apply. It must do that before a later entry can block the run."""
    state, run = execution.state, execution.state.run
    if execution.operations.actions or state.outcome or state.replies or state.patches:
        return True
    return (
        state.progress != run.progress or state.tags != run.tags or bool(run.leftovers or state.unread_counts.by_queue)
    )
