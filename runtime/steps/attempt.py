"""One attempt of a step's body: on the host's event loop if it is async, else in a thread. A task gets a process."""

from __future__ import annotations

import asyncio
import inspect
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from msgspec import Struct

from ..api.costs import Meter
from ..api.memo import Memo
from ..errors import StepTimeout, StoreError, UsageError
from ..execution import mismatch
from ..execution.call import Call
from ..model.messages import CANCELLED, Finish
from ..model.records import Checkpoint, Cost, Run
from ..model.tracing import turn_traceparent
from ..sandbox.loop_guard import LoopGuard, LoopHeld
from ..sandbox.threads import Threads
from ..sandbox.time_slices import QueueTime
from ..settings import Settings
from ..store.base import Store
from ..store.damage import Damaged
from ..structs import often_assigned
from ..values import failures
from ..values.cbor import encode
from ..values.hashing import copied
from ..values.plain import unpacked
from .heartbeats import Heartbeats, encode_heartbeat
from .log_fields import CURRENT
from .outages import WatchedReader
from .processes import TaskProcesses
from .streams import Emitter, Streams
from .task_body import NoTables
from .tasks import assignment_of, function_of, in_process, pause_after
from .timeouts import AwakeClock, Timeout

STORE_RETRY_SECONDS = 0.5

AttemptKey = tuple[bytes, str, int]  # The run's nonce, the step and its invocation.


@dataclass(frozen=True, slots=True)
class StepResources:
    """What all attempts of one engine share."""

    store: Store
    limits: Settings
    rng: random.Random
    threads: Threads
    # By workflow, so that steps that hang on one dead service leave the other workflows their threads.
    thread_slots: Mapping[str, asyncio.Semaphore]
    guard: LoopGuard
    awake_clock: AwakeClock
    hand_in: Callable[[Attempt, Finish], None]
    report_cost: Callable[[Attempt, Cost], None]
    save_heartbeat: Callable[[Attempt, bytes], None]
    streams: Streams
    processes: TaskProcesses | None  # None in the test kit, where a task runs as any step does.


class _Sink(NamedTuple):
    began: Callable[[], None]
    cost: Callable[[Cost], None]
    heartbeat: Callable[[bytes], None]
    emit: Callable[[bytes], None]


@often_assigned
class Attempt(Struct, eq=False):
    _resources: StepResources
    key: AttemptKey
    run: Run
    checkpoint: Checkpoint
    call: Call
    number: int  # The checkpoint counts it once it has been launched.
    memo: Memo | None = None
    meter: Meter | None = None
    emitter: Emitter | None = None
    heartbeats: Heartbeats | None = None
    reader: WatchedReader | None = None  # The reader behind `memo.tables`.
    task: asyncio.Task[None] | None = None
    cancelled: bool = False
    withdrawn: bool = False
    stale: bool = False  # True for an atomic whose commit failed after its run had gone on.
    _has_begun: bool = False
    _late: bool = False
    _interruptible: bool = False

    def log_fields(self) -> tuple[str, str, str, int]:
        return self.run.id, self.run.workflow, self.checkpoint.step, self.checkpoint.attempt

    def cancel(self) -> None:
        self.cancelled = True
        self._interrupt()

    def withdraw(self) -> None:
        """Cancel it if its body has not begun, so that it can be launched again later."""
        if not (self._has_begun or self.cancelled):
            self.withdrawn = True
            self.cancel()

    def _interrupt(self) -> None:
        if self.memo:
            self.memo.cancelled = True
        if self._interruptible and self.task:
            self._interruptible = False  # The body's clean-up may take as long as it needs.
            self.task.cancel()

    async def perform(self) -> None:
        resources, run, checkpoint = self._resources, self.run, self.checkpoint
        finish = Finish(run.id, run.nonce, checkpoint.step, checkpoint.invocation)
        outside = CURRENT.set(self.log_fields())
        try:
            if checkpoint.key is not None:
                finish.output = await self._shared_output()
            if not (self.call.task and resources.processes):
                while finish.output is None and not await self._execute(finish):
                    await self._await_store()
            elif finish.output is None:
                await self._execute_task(resources.processes, finish)
        except (UsageError, Damaged) as error:
            finish.error = failures.record(error, resources.limits)
        CURRENT.reset(outside)
        if self.emitter:
            self.emitter.close()
            if self.emitter.has_sent:
                await self.emitter.drain()
        if self.meter:
            finish.cost = self.meter.take()
            if self.heartbeats and finish.error:
                self.heartbeats.flush()
            self.memo = self.meter = self.heartbeats = None  # These refer back to the attempt, as its task does.
        self.task = None
        resources.hand_in(self, finish)

    async def _execute(self, finish: Finish) -> bool:
        """False if `memo.tables` met an outage of the store, which is no failure of the step's."""
        call, limits, timer = self.call, self._resources.limits, None
        try:
            if self.cancelled or self._late:
                raise asyncio.CancelledError
            if call.traits.is_async:
                timer = call.timeout is not None and self._start_timer(call.timeout)
                self._interruptible = self._has_begun = True
                value = await (call.fn(*unpacked(call.args)) if call.is_bare else self.bound()())
            else:
                self._interruptible = True
                # Waiting for a thread, or for its time slices, is not part of the timeout.
                async with self._resources.thread_slots[self.run.workflow]:
                    self._interruptible, self._has_begun = False, True
                    queued = None if call.timeout is None else QueueTime()
                    timer = call.timeout is not None and self._start_timer(call.timeout, queued)
                    value, error = await self._resources.threads.run(partial(_caught, self, self.bound()), queued)
                if error:
                    raise error
                if inspect.isawaitable(value):
                    value = await self._await(value)
            if self._late:
                raise asyncio.CancelledError
        except BaseException as error:
            if isinstance(error, GeneratorExit) and not _is_running(self.task):
                raise  # This coroutine is being closed.
            if self.reader and self.reader.outage and not self.cancelled:
                return False
            self._fail(finish, error)
            return True
        finally:
            self._interruptible = False
            if timer:
                timer.cancel()
        if self.reader and self.reader.outage and not (self.reader.recovered or self.cancelled):
            return False  # The body has caught the error, so its result was made without the tables.
        try:
            finish.output = encode(value, limits)
        except Exception as error:  # Encoding calls the value's own code too.
            finish.error = failures.record(error, limits)
        return True

    async def _execute_task(self, processes: TaskProcesses, finish: Finish) -> None:
        resources, call, timers = self._resources, self.call, []
        try:
            if self.cancelled:
                raise asyncio.CancelledError
            assignment = assignment_of(self.run, self.checkpoint, self.number, call, resources.limits)
            assignment.function = call.task and function_of(call.task)
        except BaseException as error:
            self._fail(finish, error)
            finish.pause = None
            return

        def began() -> None:  # Waiting for a process, and importing the function, are not part of the timeout.
            timers.append(self._start_timer(call.timeout or 0))

        def has_room() -> None:
            self._has_begun = True

        meter, heartbeats, emitter = self._open_channels()
        try:
            self._interruptible = True
            outcome = await processes.run(assignment, _Sink(began, meter.add, heartbeats.add, emitter.send), has_room)
        except asyncio.CancelledError as error:
            self._fail(finish, error)
        else:
            finish.output, finish.error = outcome.output, outcome.error
            if outcome.error:
                finish.pause = pause_after(outcome.error, call.retry, self.checkpoint, resources.rng)
        finally:
            self._interruptible = False
            for timer in timers:
                timer.cancel()

    async def _await_store(self) -> None:
        """Wait out the outage. The body may act before it reads, so it must not be retried all the while."""
        while self.reader and not self.cancelled:
            await asyncio.sleep(STORE_RETRY_SECONDS)
            async with self._resources.thread_slots[self.run.workflow]:
                is_back = await self._resources.threads.run(self.reader.is_back)
            if is_back:
                self.reader = None
        self._late = False
        if self.task:
            self.task.uncancel()

    async def _await(self, awaitable: Any) -> Any:
        self._interruptible = True
        if self.cancelled or self._late:
            self._interrupt()
        return await awaitable

    def _fail(self, finish: Finish, error: BaseException) -> None:
        call, checkpoint = self.call, self.checkpoint
        if isinstance(error, LoopHeld):
            guard = self._resources.guard
            error = UsageError(
                f"step {checkpoint.step!r} held up the whole server for {guard.seconds:g} s without an await, at "
                f"{guard.where}. Write it as a plain `def`, which runs in a thread, then resume."
            )
        elif self._late:
            error = StepTimeout(f"step {checkpoint.step!r} took more than {(call.timeout or 0) / 1e6:g} s")
        elif self.cancelled and isinstance(error, asyncio.CancelledError):
            finish.error = CANCELLED
            return
        finish.error = failures.record(error, self._resources.limits)
        if call.retry and not isinstance(error, UsageError):
            finish.pause = call.retry.pause_after(error, checkpoint.failures + 1, self._resources.rng)

    def bound(self, *first: Any) -> Callable[[], Any]:
        """The function with its arguments, and with `memo` if it asks for one."""
        call, checkpoint, limits = self.call, self.checkpoint, self._resources.limits
        args = (*first, *(unpacked(call.args) if call.is_bare else copied(call.args, limits)))
        if call.traits.memo_at is None:
            return partial(call.fn, *args)
        self.reader = WatchedReader(NoTables() if call.task else self._resources.store.tables)
        if first:  # An atomic's cost is part of its commit, so one that runs again has spent nothing.
            self.meter = meter = Meter()
            heartbeats = emitter = None
        else:
            meter, heartbeats, emitter = self._open_channels()
        self.memo = Memo(
            self.run.idempotency_key(checkpoint),
            checkpoint.attempt,
            self.reader,
            meter.add,
            emit=emitter.emit if emitter else None,
            heartbeat=(lambda details: heartbeats.add(encode_heartbeat(details, limits))) if heartbeats else None,
            last_heartbeat=checkpoint.heartbeat,
            traceparent=partial(turn_traceparent, self.run, checkpoint.turn),
        )
        return call.bind(args, self.memo)

    def task_call(self) -> Call:
        """For the test kit: a task's call as another process would get it."""
        return in_process(self.run, self.checkpoint, self.call, self._resources.limits)

    def _open_channels(self) -> tuple[Meter, Heartbeats, Emitter]:
        resources = self._resources
        self.meter = self.meter or Meter(partial(resources.report_cost, self))
        self.heartbeats = self.heartbeats or Heartbeats(partial(resources.save_heartbeat, self))
        self.emitter = self.emitter or Emitter(resources.streams, self.run.id, self.checkpoint, resources.limits)
        return self.meter, self.heartbeats, self.emitter

    def expire(self) -> None:
        """End the attempt, because its timeout has passed."""
        self._late = not self.cancelled
        self._interrupt()

    def _start_timer(self, microseconds: int, queued: QueueTime | None = None) -> Timeout:
        resources = self._resources

        def correction() -> float:
            """Seconds to add to the timeout's count: a pause of the loop that the body has caused counts against it."""
            return resources.guard.held_by(self.task) - (queued.seconds if queued else 0)

        return Timeout(resources.awake_clock, microseconds / 1e6, self.expire, correction)

    async def _shared_output(self) -> bytes | None:
        while True:
            try:
                return await shared_output(self._resources.store, self.checkpoint)
            except StoreError:
                await asyncio.sleep(STORE_RETRY_SECONDS)


async def shared_output(store: Store, ours: Checkpoint) -> bytes | None:
    """The stored output for this step's key. The run holds the key's lock, so no other execution can be under way."""
    theirs = await store.shared(ours.key or "")
    if theirs is None or theirs.output is None:
        return None
    step = f"step {theirs.step!r}" if theirs.step != ours.step else None
    if difference := step or mismatch.in_input(theirs, ours):
        raise UsageError(f"the key {ours.key!r} was used before, with {difference}; give each call its own key")
    return await store.value(theirs.output)


def _is_running(task: asyncio.Task[None] | None) -> bool:
    return task is not None and asyncio.current_task(task.get_loop()) is task


def _caught(attempt: Attempt, function: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    """Return the exception as a value. A future would swap some for its own, and cannot carry StopIteration at all."""
    CURRENT.set(attempt.log_fields())
    try:
        return function(), None
    except BaseException as error:
        return None, error
