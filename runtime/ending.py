"""How a run ends: by itself, by force, or by continuing as new."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from functools import partial
from itertools import islice

import msgspec

from .bodies import Bodies
from .errors import RunCancelled
from .messages import CANCELLED, Finish, Wake
from .names import printable
from .pump import Pump
from .run.execution import Execution, data_of
from .run.operation import caller_for, letting_go
from .run.outcome import Outcome
from .runs import Live, Runs
from .store.base import History
from .store.records import (
    Cancelled,
    Cause,
    Checkpoint,
    Kind,
    Link,
    Run,
    Signalled,
    Started,
    Status,
    StepStatus,
    Ticked,
    Turn,
)
from .values import failures

logger = logging.getLogger("mqttflow")

CARRIED_STEP_NAMES = 1000


class Endings:
    def __init__(self, pump: Pump, runs: Runs, bodies: Bodies) -> None:
        self._pump = pump
        self._runs = runs
        self._bodies = bodies

    def finish(self, live: Live, execution: Execution, history: History | None) -> None:
        """`history` is given if it may hold entries that the run has not been fed."""
        outcome = execution.outcome
        assert outcome is not None
        live.execution = None
        if execution.held:
            self._let_go(live.run, [operation.checkpoint for operation in execution.held.values()])
        if outcome.status is Status.RUNNING:
            self._continue(live, execution, outcome.value or b"", history)
        else:
            self._end(live, outcome)
        execution.close()

    async def force(self, live: Live) -> None:
        """End a run without its code, which may not even exist."""
        run, change = live.run, self._runs.change(live)
        checkpoints = (await self._runs.history(live)).checkpoints.values()
        self._runs.unload(live)
        unfinished = [checkpoint for checkpoint in checkpoints if checkpoint.status is StepStatus.PENDING]
        flying = [run.link(checkpoint) for checkpoint in unfinished if self._bodies.cancel(run.link(checkpoint))]
        self._let_go(run, checkpoints, flying)
        for checkpoint in unfinished:
            checkpoint.status, checkpoint.error, checkpoint.completed_at = (
                StepStatus.FAILED,
                CANCELLED,
                self._pump.wall,
            )
            change.save(checkpoint)
        self._end(live, Outcome(Status.CANCELLED))

    def report(self, run: Run, result: bytes | None, parent: Link) -> None:
        error = run.error
        if run.status is Status.CANCELLED:
            error = failures.record(RunCancelled(f"the child run {run.id} was cancelled"), self._bodies.limits)
        self._pump.post(Finish.of(parent, result, error, run.cost))

    def _end(self, live: Live, outcome: Outcome) -> None:
        run, change, pump = live.run, live.change or self._runs.change(live), self._pump
        run.status, run.error, change.state = outcome.status, outcome.error, True
        run.result = None if outcome.value is None else change.keep(outcome.value)
        run.completed_at, run.ended = pump.wall, pump.steady
        run.due = run.due_at = None
        run.waiting_for = run.regain = ()
        for parent in run.parents:
            self.report(run, outcome.value, parent)
        if run.error:
            pump.after_commit.append(partial(logger.info, "run %s failed with %s", run.id, printable(run.error.type)))

    def _let_go(self, run: Run, checkpoints: Iterable[Checkpoint], flying: list[Link] | None = None) -> None:
        for checkpoint in checkpoints:
            if letter := letting_go(run, checkpoint):
                if flying and checkpoint.kind is Kind.LOCK:  # A body may still be using what the lock guards.
                    send = self._pump.hold_back(run.id, letter)
                    self._pump.after_commit.append(partial(self._bodies.when_landed, flying, send))
                else:
                    self._pump.post(letter)

    def _continue(self, live: Live, execution: Execution, input: bytes, history: History | None) -> None:
        old, old_change, pump = live.run, self._runs.change(live), self._pump
        old.turn.completed_at = pump.wall
        old_change.save_turn()
        self._runs.remove(live)
        run = msgspec.structs.replace(
            old,
            serial=pump.store.next_serial(),
            nonce=self._bodies.chance.randbytes(16),
            status=Status.RUNNING,
            turn=Turn(old.turn.n + 1, Cause.START, pump.wall),
            fed=0,
            due=None,
            due_at=None,
            waiting_for=(),
            patches=None,
            closing=False,
        )
        _, change = self._runs.create(run)
        change.keys, change.continues = old_change.keys, True
        old_change.continues = True
        change.save_turn()

        counts = dict(islice(reversed(execution.invocations.items()), CARRIED_STEP_NAMES))
        counts = dict(reversed(counts.items()))
        timeout = execution.definition.timeout
        change.entries[0] = Started(
            pump.wall, pump.steady, run.attempt, change.keep(input), caller_for(run), timeout, counts
        )
        for checkpoint, output in execution.shared.values():  # Or the next caller with that key would run it again.
            if checkpoint.step in counts:  # Otherwise its number will be used again.
                kept = msgspec.structs.replace(checkpoint, position=-1, issued=-1, output=change.keep(output))
                change.save(kept)
        run.checkpoints = len(change.checkpoints)
        signals = [
            msgspec.structs.replace(unread.entry, value=change.keep(unread.data))
            for unread in execution.signals.unread()
        ]
        cancels = []
        for entry in history.journal[old.fed :] if history else ():
            if isinstance(entry, Signalled) and history:
                signals.append(msgspec.structs.replace(entry, value=change.keep(data_of(entry.value, history.blobs))))
            elif isinstance(entry, Cancelled):
                cancels.append(entry)
        change.entries.update(enumerate([*signals, Ticked(pump.wall, pump.steady, run.attempt), *cancels], 1))
        run.entries, run.unread = len(change.entries), len(signals)
        pump.post(Wake(run.id))
