"""What ended in a commit. Records that had ended before are written again too, and must not count twice."""

from collections.abc import Iterable

from ...runtime import Change
from ...runtime.model.records import Checkpoint, Status, Turn

_RUNNING = Status.RUNNING


def ends_run(change: Change) -> bool:
    """A failed run can be resumed and end again within one commit."""
    return change.run.ended is not None and (change.before is None or change.before.ended != change.run.ended)


def changed_steps(change: Change) -> Iterable[Checkpoint]:
    """Without the copies that a rerun has made."""
    steps, back = change.checkpoints.values(), change.taken_back
    return steps if back is None else [step for step in steps if step.seq > back.copied]


def ended_turns(change: Change) -> list[Turn]:
    turns = [*change.earlier_turns, change.run.turn]
    if change.before is not None and change.before.status is not _RUNNING:
        del turns[0]  # It was over already, though a child's cost may have been added to it.
    since = change.taken_back.copied - 1 if change.taken_back else change.since  # The last is its new turn.
    return [turn for turn in turns if turn.completed_at is not None and turn.seq > since]
