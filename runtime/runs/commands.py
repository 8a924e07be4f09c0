"""Start, signal, cancel and resume, whether a client or another run asks."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from blake3 import blake3

from ..commit.participant import Handlers, Participant
from ..errors import Code, Rejected
from ..execution.definition import Definition
from ..model.entries import Cancelled, Signalled, Started
from ..model.interventions import InterventionKind
from ..model.messages import Accepted, Cancel, Command, Finish, Resume, Signal, Start, Triggered
from ..model.names import START_STEP, check_sent
from ..model.records import Caller, Cause, Link, Run, Status, Turn
from ..model.status import ENDED
from ..model.tags import Tags
from ..model.transitions import Transition, allows
from ..values import failures
from ..values.arguments import stored_hash
from ..values.cbor import decode
from ..values.hashing import input_hash
from ..values.payloads import Format
from .cache import LoadedRun
from .component import RunComponent
from .finding import unknown_run
from .interventions import intervene
from .pausing import Pauses
from .places import Places
from .rejections import Rejections
from .replays import Replays
from .resuming import Resumer

C = TypeVar("C", bound=Command)

MAX_ROLLOVERS = 10  # How many `continue_as_new` one command follows, since a run may do that without end.
_STORED, _START = Format.STORED, Cause.START


@dataclass(eq=False)
class Commands(RunComponent, Participant):
    _replays: Replays
    _resumer: Resumer
    _rejections: Rejections
    _places: Places
    _pauses: Pauses
    _rng: random.Random

    def handlers(self) -> Handlers:
        return {
            Start: self.answering(self.start),
            Signal: self.answering(self._signal),
            Cancel: self.answering(self._cancel),
            Resume: self.answering(self._resume),
        }

    def answering(self, handler: Callable[[C], Awaitable[Accepted]]) -> Callable[[C], Awaitable[Accepted]]:
        """Wraps a handler, to pass a rejection on to the run that asked, or else keep it for the operator."""

        async def answer(command: C) -> Accepted:
            try:
                return await handler(command)
            except Rejected as rejected:
                if command.asker:
                    error = failures.record(rejected.with_traceback(None), self._runner.limits)
                    self._commits.post(Finish.of(command.asker, error=error))
                elif command.topic is not None:
                    payload = getattr(command, "payload", None)
                    self._rejections.keep(command.topic, command.caller, rejected, payload and payload.data)
                raise

        return answer

    async def start(self, start: Start) -> Accepted:
        definition = self._runner.definitions[start.workflow]
        check_sent(start.id, "the run's id")
        input = definition.input.read(start.payload, self._runner.limits)
        # Validation may fill in a fresh default, and equal values may be spelled differently.
        as_sent = blake3(start.payload.data).digest(12) if start.payload.format is not _STORED else b""
        fingerprints = (as_sent, stored_hash(input)[:12])
        parent = start.asker if start.asker and start.asker.step != START_STEP else None
        loaded = await self._runs.find(start.id)
        if loaded is None:
            self.create(start, definition, input, fingerprints, parent, start.tags or None)
            if start.asker and not parent:
                self._commits.post(Finish.of(start.asker))
            return Accepted(start.id)
        run = loaded.run
        if run.workflow != start.workflow:
            raise Rejected(Code.CONFLICT, f"run {run.id} exists, and is a {run.workflow}; choose another id")
        is_same = any(ours and ours == theirs for ours, theirs in zip(fingerprints, run.fingerprints, strict=False))
        # Format 1 hashed the input as an object.
        if not is_same and input_hash((decode(input),), self._runner.limits)[:12] not in run.fingerprints:
            raise Rejected(Code.CONFLICT, f"run {run.id} exists, with another input; choose another id")
        if parent and parent.run == run.id:
            raise Rejected(Code.CONFLICT, f"run {run.id} cannot be its own child; give the child another id")
        if parent:
            await self._adopt(loaded, start, parent)
        elif start.asker:
            self._commits.post(Finish.of(start.asker))
        return Accepted(run.id, duplicate=True)

    def create(
        self,
        start: Start | Triggered,
        definition: Definition,
        input: bytes,
        prints: tuple[bytes, ...],
        parent: Link | None,
        tags: Tags | None,
    ) -> None:
        commits, now = self._commits, self._commits.wall
        above = start.held_above if isinstance(start, Start) else ()
        place = definition.limit and self._places.choose(definition, input, above)
        serial, nonce = commits.store.next_serial(), self._rng.randbytes(16)
        run = Run(serial, start.id, definition.name, nonce, prints, now, now, Turn(1, _START, now))
        run.hops, run.traceparent, run.tags = start.hops, start.caller.traceparent, tags
        if parent:
            run.parents, run.held_above = (parent,), above
        loaded, change = self._runs.create(run)
        change.save_turn()
        if place:
            self._places.join(run, place)
        else:
            loaded.execution = self._runner.create(run)
        started = Started(now, commits.steady, 1, change.keep(input), start.caller, definition.timeout, None, tags)
        self._driver.record_last(loaded, started)

    async def _adopt(self, loaded: LoadedRun, start: Start, parent: Link) -> None:
        run = loaded.run
        if parent not in run.parents:
            self._runs.change(loaded)
            # A link to an earlier history of this parent is answered by nobody.
            others = (each for each in run.parents if each.run != parent.run or each.nonce == parent.nonce)
            run.parents = (*others, parent)
        if start.resume and await self._resumer.resume_child(loaded, parent, start.caller):
            return
        if run.ended is not None:
            self._driver.endings.report(run, await self._runs.result(loaded), parent)

    async def _signal(self, signal: Signal) -> Accepted:
        check_sent(signal.name, "the signal's name")
        loaded = await self.find(signal.id)
        run, key = loaded.run, None
        if signal.key is not None:
            check_sent(signal.key, "the signal's key")
            key = f"{signal.name}/{signal.key}"
            if await self._runs.has_key(loaded, key):
                return Accepted(run.id, duplicate=True)
        check_unfinished(run, "take a signal")
        value = self._runner.definitions.signal(run.workflow, signal.name).read(signal.payload, self._runner.limits)
        loaded = await self.up_to_date(loaded, signal.arrived_after)
        check_still_reading(loaded, "take a signal")
        self.deliver(loaded, signal.name, value, signal, key)
        if signal.asker:
            self._commits.post(Finish.of(signal.asker))
        return Accepted(run.id)

    def deliver(
        self, loaded: LoadedRun, name: str, value: bytes, sent: Signal | Triggered, key: str | None = None
    ) -> None:
        run, commits = loaded.run, self._commits
        self._driver.check_room(loaded, name)
        change = self._runs.change(loaded)
        if key is not None:
            self._runs.add_key(loaded, key)
        run.unread += 1
        entry = Signalled(commits.wall, commits.steady, run.attempt, name, change.keep(value), sent.caller)
        entry.hops = sent.hops if isinstance(sent, Triggered) else None
        self._driver.record(loaded, entry, sent.arrived_after)

    async def _cancel(self, cancel: Cancel) -> Accepted:
        # A parent means the very run that it started, whatever a trigger has done with that id since.
        loaded = (await self._runs.find(cancel.id) if cancel.asker else None) or await self.find(cancel.id)
        run = loaded.run
        if cancel.asker and not any(_is_same_call(cancel.asker, parent) for parent in run.parents):
            raise Rejected(Code.CONFLICT, f"run {run.id} is not this run's child")
        is_paused = run.status is Status.PAUSED
        is_cancelling = run.cancelling and run.ended is None and not is_paused
        if run.status is Status.CANCELLED or (is_cancelling and not cancel.force):
            return Accepted(run.id, duplicate=True)
        check_unfinished(run, "be cancelled")
        without_code = cancel.force or has_not_begun(run)
        if without_code:
            self._runs.unload(loaded)
        elif not is_paused:
            loaded = await self.up_to_date(loaded)
            check_unfinished(loaded.run, "be cancelled")
            if not (allows(loaded.run, Transition.CANCEL) or cancel.asker or self._driver.is_to_restart(loaded.run)):
                raise Rejected(
                    Code.CONFLICT,
                    f"run {run.id} is blocked, so its clean-up cannot run; mend and resume it, "
                    'or cancel with {"force": true}',
                )
        if not cancel.asker:  # A parent's cancel is part of ordinary work, and the journal has it.
            self._runs.change(loaded)
            caller, reason, force = cancel.caller, cancel.reason, cancel.force
            intervene(self._commits, loaded.run, InterventionKind.CANCEL, caller, reason=reason, force=force)
        if is_paused and not without_code:
            await self._pauses.cancel(loaded, cancel.caller)
        else:
            self.record_cancel(loaded, cancel.caller, force=cancel.force)
        if without_code:
            await self._driver.endings.force(loaded)
        return Accepted(run.id)

    def record_cancel(self, loaded: LoadedRun, caller: Caller, *, force: bool) -> None:
        self._runs.change(loaded)
        run, commits = loaded.run, self._commits
        run.cancelling = True
        self._driver.record(loaded, Cancelled(commits.wall, commits.steady, run.attempt, caller, force))

    async def _resume(self, resume: Resume) -> Accepted:
        loaded = await self.find(resume.id)
        run = loaded.run
        if run.pause:
            is_blocked = run.status is Status.BLOCKED
            await self._pauses.resume(loaded, resume.caller, resume.reason)
            if not is_blocked:
                return Accepted(run.id)
        if not allows(run, Transition.RESUME):
            if run.unblocked:  # New code has already resumed the run, which is what this command asks.
                return Accepted(run.id, duplicate=True)
            check_unfinished(run, "be resumed")
            why = f"run {run.id} is {run.status}; only a paused, blocked or failed run is resumed"
            raise Rejected(Code.CONFLICT, why)
        await self._resumer.resume(loaded, resume.caller, resume.reason)
        return Accepted(run.id)

    async def find(self, id: str) -> LoadedRun:
        check_sent(id, "the run's id")
        loaded = await self._runs.resolve(id)
        if loaded is None:
            raise unknown_run(id, is_workflow=id in self._runner.definitions)
        return loaded

    async def up_to_date(self, loaded: LoadedRun, arrived_after: int = 0) -> LoadedRun:
        """Wake the run and fire its overdue timers, which may end it or continue it as new."""
        for _ in range(MAX_ROLLOVERS):
            if execution := loaded.execution or await self._replays.wake(loaded):
                self._driver.tick(loaded, execution, arrived_after)
            newer = None if loaded.execution else await self._runs.find(loaded.run.id)
            if newer is None or newer is loaded:
                break
            loaded = newer
        return loaded


def check_still_reading(loaded: LoadedRun, to_do: str) -> None:
    """Refuse input for a run that has ended, or only waits for its other tasks to clean up."""
    check_unfinished(loaded.run, to_do)
    outcome = loaded.execution.state.outcome if loaded.execution else None
    if outcome is not None and outcome.ending is not Transition.CONTINUE_AS_NEW:
        raise Rejected(Code.FINISHED, f"run {loaded.run.id} is ending, so it cannot {to_do}")


def _is_same_call(one: Link, other: Link) -> bool:
    """A rerun changes the nonce of a call that it keeps."""
    return one.run == other.run and one.ref == other.ref


def has_not_begun(run: Run) -> bool:
    """Such a run has nothing to clean up."""
    return run.is_queued and not run.activated


def check_unfinished(run: Run, to_do: str) -> None:
    if run.status in ENDED:
        raise Rejected(Code.FINISHED, f"run {run.id} has ended ({run.status}), so it cannot {to_do}")
