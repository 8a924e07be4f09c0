"""The real engine on a temporary store, with time under a test's control."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Iterable
from datetime import datetime
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any, Self, cast

from ..embedded import Engine, _as_clients_see
from ..loops import on_engine_loop
from ..runtime import Store, unknown_run
from ..runtime.api.workflow import Workflow
from ..runtime.durations import Duration, from_datetime, to_datetime, to_microseconds
from ..runtime.model.records import Run, Status
from ..runtime.settings import Settings
from ..runtime.testing import Attempt, Clock, OnCommit, SteeredRuntime
from ..topics.commands import UPDATE, CommandFields, CommandSpec
from ..topics.events import StepEvent, step_of
from .broker import TestBroker
from .histories import write_history
from .steps import Steps
from .still_time import StillTime

QUIET_TURNS = 10  # Turns of the event loop: enough for one task's wake-up to reach the next.
POLL_SECONDS = 0.001
IDLE_SECONDS = 0.25  # How long the test's other tasks have to send what a run waits for.
MOST_SKIPS = 5000
STOPPED = (Status.BLOCKED, Status.PAUSED)  # No timer or step moves such a run.
CRASHED = "the test crashed the engine"


class Stuck(AssertionError):
    """A result was awaited that cannot come."""


class TestEngine(Engine):
    """The real engine on a temporary store, with a clock that the test moves.

    The clock begins at `start`. It moves only in `skip` and, with `auto_skip`, while a result is awaited.

    `patience` is how many real seconds `settle` waits for a step that does not return.
    """

    __test__ = False

    def __init__(
        self,
        workflows: Iterable[type[Workflow]],
        data: str | PathLike[str] | None = None,
        *,
        start: datetime | None = None,
        auto_skip: bool = True,
        patience: float = 2,
        **settings: Any,
    ) -> None:
        super().__init__(workflows, data or "", **settings)
        self.auto_skip = auto_skip
        self._time = StillTime(start)
        self.broker = TestBroker(self._time)
        self._is_temporary = data is None
        self._folder: TemporaryDirectory[str] | None = None
        self._patience = patience
        self._steps = Steps(self._time, patience)
        self._moved_at = monotonic()
        self._steering = asyncio.Lock()  # Several results may be awaited, but only one caller moves the clock.

    async def __aenter__(self) -> Self:
        if self._is_temporary:
            self._folder = TemporaryDirectory(prefix="mqttflow-test-")
            self._data = self._folder.name
        return await self._open()

    async def __aexit__(self, *raised: object) -> None:
        try:
            if self._service:
                await self._close(0)
        finally:
            if self._folder:
                self._folder.cleanup()
        self.broker.raise_errors()
        if not any(raised):
            self._steps.check_replacements()

    @property
    def runtime(self) -> SteeredRuntime:
        return cast(SteeredRuntime, self.service.runtime)

    @property
    def runtimes(self) -> list[SteeredRuntime]:
        """All that the test's clock drives. A subclass can add further nodes of a cluster."""
        return [self.runtime]

    # Time.

    def now(self) -> datetime:
        """The time on the test's clock."""
        return to_datetime(self.runtime.clock.wall())

    @on_engine_loop
    async def settle(self) -> None:
        """Return once nothing can move without time passing, input from outside, or a held step's release."""
        self._note_movement()
        quiet = 0
        while quiet < QUIET_TURNS:
            quiet = quiet + 1 if all(map(self._is_quiet, self.runtimes)) else 0
            if not quiet and monotonic() - self._moved_at > self._patience:
                if any(runtime.failure for runtime in self.runtimes):
                    break
                if self._is_idle():
                    self._steps.give_up_on(self._in_flight())
            await asyncio.sleep(0 if quiet else POLL_SECONDS)
        self._steps.keep_only(self._in_flight())
        self.broker.raise_errors()

    @on_engine_loop
    async def skip(self, duration: Duration) -> None:
        """Let time pass. Timers, schedules and delayed messages fire in order, each at its own time."""
        left = to_microseconds(duration)
        async with self._steering:
            await self.settle()
            while left:
                stride = min([left, *self._until_wake_ups()])
                left -= stride
                await self._advance(stride)

    @on_engine_loop
    async def set_clock(self, when: datetime) -> None:
        """Set the machine's date, forwards or back, as an operator or NTP would. No time passes."""
        async with self._steering:
            await self.settle()
            self._time.system = from_datetime(when)
            await self._advance(0)

    @on_engine_loop
    async def result(self, id: str) -> Any:
        """With `auto_skip`, time skips while no step is under way, and a hopeless wait raises `Stuck`."""
        if not self.auto_skip:
            return await super().result(id)
        await self.settle()
        skips, id = 0, (await self.service.followers.find(id)).id  # A trigger may start a newer run meanwhile.
        while self.auto_skip:
            async with self._steering:
                await self.settle()
                if (run := await self.runtime.store.find_run(id)) is None:
                    raise unknown_run(id)
                if run.ended is not None:
                    return await self._result_of(run)
                if await self._skip_for(run):
                    skips += 1
                    if skips > MOST_SKIPS:
                        raise Stuck(f"{_describe(run)} after {MOST_SKIPS:,} timers; if that is right, call skip()")
                    continue
            await self._await_movement(run)
        return await super().result(id)

    @on_engine_loop
    async def _request(self, spec: CommandSpec, fields: CommandFields, value: Any) -> Any:
        """An update's handler may sleep or retry, so time skips for its answer as it does for a result."""
        reply = asyncio.ensure_future(super()._request(spec, fields, value))
        try:
            skips = 0
            while spec is UPDATE and self.auto_skip and not reply.done():
                async with self._steering:
                    await self.settle()
                    if reply.done():
                        break
                    run = await self.service.followers.find(fields["id"])
                    if run.requests and await self._skip_for(run):
                        if (skips := skips + 1) > MOST_SKIPS:
                            raise Stuck(f"{_describe(run)} after {MOST_SKIPS:,} timers, and has not answered")
                        continue
                moved = asyncio.ensure_future(self._await_movement(run))
                try:
                    await asyncio.wait([reply, moved], return_when=asyncio.FIRST_COMPLETED)
                    if not reply.done():
                        moved.result()
                finally:
                    moved.cancel()
            return await reply
        finally:
            reply.cancel()

    # Faults.

    @on_engine_loop
    async def crash(self, workflows: Iterable[type[Workflow]] | None = None, *, down: Duration = 0) -> None:
        """Lose all that is not committed, stay `down` for a while, and recover, with new code if given."""

        def is_unexpected(record: logging.LogRecord) -> bool:
            return CRASHED not in record.getMessage()

        async with self._steering:
            for runtime in self.runtimes:
                runtime.refuse_commits(CRASHED)
            logging.getLogger("mqttflow").addFilter(is_unexpected)
            try:
                await self._reopen(workflows, down)
            finally:
                logging.getLogger("mqttflow").removeFilter(is_unexpected)

    @on_engine_loop
    async def restart(self, workflows: Iterable[type[Workflow]] | None = None, *, down: Duration = 0) -> None:
        """Settle, stop cleanly, stay `down` for a while, and start again, with new code if given."""
        async with self._steering:
            await self.settle()
            await self._reopen(workflows, down)

    # Steps, devices and histories.

    def replace_step(self, name: str, fn: Callable[..., Any], *, optional: bool = False) -> None:
        """Call `fn`, with the same arguments, for each step or atomic of this name from now on.

        Unless it is `optional`, closing the engine raises `UsageError` if no such step has run.
        """
        self._steps.replace(name, fn, optional)

    @on_engine_loop
    async def steps(self, id: str) -> list[StepEvent]:
        """The run's checkpoints, in the order in which its code asked for them."""
        run = await self.service.followers.find(id)
        checkpoints = (await self.runtime.store.history(run.serial)).checkpoints.values()
        return [_as_clients_see(step_of(run, each)) for each in sorted(checkpoints, key=lambda each: each.position)]

    @on_engine_loop
    async def publish(self, topic: str, payload: Any = b"", *, retain: bool = False, **properties: Any) -> None:
        """Publish as a device once the runs have settled, and let them settle again. See `TestBroker.publish`."""
        await self.settle()
        self.broker.publish(topic, payload, retain=retain, **properties)
        await self.settle()

    @on_engine_loop
    async def save_history(self, id: str, path: str | PathLike[str]) -> None:
        """Write the run's history so far to a file, for `replay_histories`."""
        await self.settle()
        run = await self.service.followers.find(id)
        write_history(Path(path), run, await self.runtime.store.history(run.serial))

    def _make_runtime(self, workflows: Iterable[type[Workflow]], store: Store, settings: Settings) -> SteeredRuntime:
        options = {"clock": self._clock(), "intercept": self._steps.intercept, "lifespans": self._lifespans}
        runtime = SteeredRuntime(workflows, store, settings, self.broker, **options)
        runtime.join(OnCommit(self._note_movement))
        self.broker.connect(runtime)
        return runtime

    def _clock(self) -> Clock:
        return self._time.clock()

    async def _start_nodes(self) -> None:
        await super().__aenter__()

    async def _open(self) -> Self:
        await self._start_nodes()
        self.broker.send_again()
        self.broker.deliver_due()
        await self.settle()
        return self

    async def _reopen(self, workflows: Iterable[type[Workflow]] | None, down: Duration) -> None:
        downtime = to_microseconds(down)
        self.broker.connect(None)
        await self._close(0)
        self._time.advance(downtime)
        if workflows is not None:
            self._classes = list(workflows)
        await self._open()

    def _note_movement(self, *_: object) -> None:
        self._moved_at = monotonic()

    def _in_flight(self) -> list[Attempt]:
        return [attempt for runtime in self.runtimes for attempt in runtime.in_flight]

    def _is_idle(self) -> bool:
        return all(runtime.is_idle for runtime in self.runtimes)

    def _is_quiet(self, runtime: SteeredRuntime) -> bool:
        in_flight = runtime.in_flight
        recovering = runtime.is_recovering and not in_flight  # Otherwise it is waiting for those steps.
        recovering |= runtime.is_checking_code
        return runtime.is_idle and not recovering and not any(map(self._steps.is_at_work, in_flight))

    def _until_wake_ups(self) -> list[int]:
        waits = [wait for runtime in self.runtimes for wait in runtime.until_alarms()]
        return waits + self.broker.until_next() + self._steps.until_timeouts()

    async def _advance(self, microseconds: int) -> None:
        self._time.advance(microseconds)
        for runtime in self.runtimes:
            runtime.check_alarms()
        self._steps.time_out_due()
        self.broker.deliver_due()
        await self.settle()

    async def _skip_for(self, run: Run) -> bool:
        waits = self._until_wake_ups()
        if not waits or run.status in STOPPED or self._in_flight() or not self._is_idle():
            return False
        await self._advance(min(waits))
        return True

    async def _await_movement(self, run: Run) -> None:
        began = monotonic()
        while self._moved_at <= began and self.auto_skip and not self._steering.locked():
            waited, in_flight = monotonic() - began, [] if run.status in STOPPED else self._in_flight()
            if in_flight and waited > self._patience and all(map(self._steps.is_held, in_flight)):
                held = ", ".join(sorted({repr(each.checkpoint.step) for each in in_flight}))
                raise Stuck(f"{_describe(run)}, and time does not skip while step {held} is held open")
            if not in_flight and waited > IDLE_SECONDS and self._is_idle():
                hopeless = "" if run.status in STOPPED else ", and no timer or step is left to move it"
                raise Stuck(_describe(run) + hopeless)
            await asyncio.sleep(POLL_SECONDS)


def _describe(run: Run) -> str:
    if run.status is Status.BLOCKED and run.error:
        return f"run {run.id} is blocked: {run.error.message}"
    waits = ", ".join(f"{wait.kind} {wait.name!r}" if wait.name else wait.kind for wait in run.waiting_for)
    return f"run {run.id} is waiting for {waits}" if waits else f"run {run.id} is {run.status}"
