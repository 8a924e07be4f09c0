"""Continues a blocked run, or a failed one from its failed step."""

from __future__ import annotations

from .driver import Driver
from .errors import Code, Rejected
from .messages import CANCELLED, Acquire, Listen
from .pump import Pump
from .runs import Live, Runs
from .store.base import History
from .store.records import (
    BackedOff,
    Caller,
    Cause,
    Checkpoint,
    Finished,
    Kind,
    Resumed,
    Status,
    StepStatus,
    Ticked,
    Ticket,
    Wait,
)
from .values.failures import Failure


class Resumer:
    def __init__(self, pump: Pump, runs: Runs, driver: Driver) -> None:
        self._pump = pump
        self._runs = runs
        self._driver = driver

    async def resume(self, live: Live, caller: Caller) -> None:
        run, pump = live.run, self._pump
        history = await self._runs.history(live)
        if run.status is Status.FAILED:
            await self._rewind(live, history)
        change = self._runs.change(live)
        run.status, run.error, change.state = Status.RUNNING, None, True
        run.attempt += 1
        self._driver.begin_turn(change, Cause.RESUME)
        history.journal.append(Resumed(pump.wall, pump.steady, run.attempt, caller))
        self._driver.record(live, history.journal[-1])
        await self._driver.replay(live, history)
        if live.execution and run.rewound:
            run.rewound, run.closing = False, live.execution.closing
            requests = [operation.request for operation in live.execution.held.values()]
            held = [request for request in requests if isinstance(request, Acquire) and _granted(request, history)]
            run.regain = tuple(Ticket(request.lock, 0, request.holder, request.slots) for request in held)
            for request in requests:
                if isinstance(request, Listen):
                    pump.post(request)
        if run.regain:
            self._runs.unload(live)
            self._ask_for_lock(live)
        else:
            self._driver.catch_up(live, history)
            self._relaunch(live)

    async def regained(self, live: Live) -> None:
        change = self._runs.change(live)
        live.run.regain = live.run.regain[1:]
        if live.run.regain:
            self._ask_for_lock(live)
            return
        self._driver.begin_turn(change, Cause.LOCK)
        await self._driver.wake(live)
        self._relaunch(live)

    def _ask_for_lock(self, live: Live) -> None:
        """One at a time and in their first order, as the code took them."""
        run, ticket = live.run, live.run.regain[0]
        self._runs.change(live).state = True
        run.status, run.waiting_for = Status.WAITING, (Wait("lock", ticket.lock),)
        self._pump.post(Acquire(ticket.lock, ticket.holder, ticket.slots))

    def _relaunch(self, live: Live) -> None:
        for operation in list(live.execution.pending.values()) if live.execution else ():
            operation.checkpoint.crashes = 0
            self._driver.relaunch(live, operation)

    async def _rewind(self, live: Live, history: History) -> None:
        """Go back to just after the run last asked for something, and forget the failures since then."""
        run = live.run
        if run.error and run.error.type == "RunTimeout":
            raise Rejected(Code.CONFLICT, f"run {run.id} or its child has used up its timeout; start a new run")
        last = max(history.checkpoints.values(), key=lambda checkpoint: checkpoint.position, default=None)
        point = last.issued + 1 if last else 0
        outcomes = [
            (n, history.checkpoints[entry.step, entry.invocation])
            for n, entry in enumerate(history.journal)
            if isinstance(entry, Finished)
        ]
        failed = [(n, checkpoint) for n, checkpoint in outcomes if checkpoint.error not in (None, CANCELLED)]
        causes = (checkpoint for _, checkpoint in failed if _led_to(checkpoint.error, run.error))
        if last and failed and failed[-1][0] < point and (cause := next(causes, None)):
            raise Rejected(
                Code.CONFLICT,
                f"run {run.id} went on to {last.step!r} after {cause.step!r} failed, which may have undone "
                "its earlier work; start a new run",
            )
        again = [checkpoint for n, checkpoint in outcomes if n >= point and _must_repeat(checkpoint)]
        for checkpoint in again:
            if checkpoint.kind is Kind.CHILD:
                await self._check_child(checkpoint)

        change = self._runs.change(live)
        for checkpoint in again:
            checkpoint.status, checkpoint.parked, checkpoint.failures = StepStatus.PENDING, True, 0
            checkpoint.error = checkpoint.completed_at = None
            change.save(checkpoint)
        for n, entry in enumerate(history.journal[point:], point):
            if isinstance(entry, Finished | BackedOff) and history.checkpoints[entry.step, entry.invocation].parked:
                history.journal[n] = change.entries[n] = Ticked(entry.at, entry.steady, entry.attempt)
        # `run` may have raised by that point, if what failed last was another task's clean-up. The replay will tell.
        run.fed, run.closing, run.rewound = point, True, True
        run.patches = {name: since for name, since in (run.patches or {}).items() if since < point} or None
        run.result = run.completed_at = run.ended = None

    async def _check_child(self, checkpoint: Checkpoint) -> None:
        error, id = checkpoint.error, checkpoint.target
        assert error is not None and id is not None
        child = await self._runs.find(id)
        if child and child.run.status is Status.CANCELLED:
            raise Rejected(Code.CONFLICT, f"its child run {id} was cancelled; start a new run")
        refused = error.type == "Rejected" and not error.traceback.startswith("Traceback")  # It never began.
        if child is None and not refused:
            raise Rejected(
                Code.CONFLICT, f"its child run {id} is past its retention, and would begin anew; start a new run"
            )


def _led_to(failure: Failure | None, end: Failure | None) -> bool:
    """Whether the run's exception is that failure, or has it among its causes. If not, the code had got over it."""
    assert failure is not None and end is not None
    headline = f"{failure.type}: {failure.message}".removesuffix(": ").partition("\n")[0]
    return (failure.type, failure.message) == (end.type, end.message) or headline in end.traceback


def _must_repeat(checkpoint: Checkpoint) -> bool:
    return checkpoint.status is StepStatus.FAILED or checkpoint.kind is Kind.LOCK


def _granted(request: Acquire, history: History) -> bool:
    return history.checkpoints[request.holder.step, request.holder.invocation].status is StepStatus.COMPLETED
