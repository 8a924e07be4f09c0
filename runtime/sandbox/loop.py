"""A run's own event loop: a ready queue, recorded time and no I/O, so plain asyncio replays exactly."""

from __future__ import annotations

import asyncio
import math
import random
import sys
import uuid
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from gc import get_referents
from operator import itemgetter
from typing import Any, NoReturn

from blake3 import blake3

from ..values.failures import Failure
from .asyncio_internals import TIMEOUT_CALLBACKS, running_loop
from .callbacks import Callback, TimerHeap, TimerLabel
from .cancel_scopes import DEADLINE_CALLBACK, CancelScopes, is_from_a_scope, is_round
from .generators import Generators, is_collecting
from .stacks import awaiting_line, user_line
from .watchdog import Watchdog

NEVER_SECONDS = 5000 * 365 * 86400
MOST_HALTS = 100  # Code that outlives this many `Halt`s is swallowing them in a loop.


class Halt(BaseException):
    """Unwinds the code of a run that is blocked, or is leaving memory. Nothing that it does now counts."""


class RunFuture(asyncio.Future[Any]):
    """asyncio iterates sets of futures, so their hashes must be the same on replay.

    They also differ between runs, because equal ones would collide in asyncio's set of all tasks.
    """

    __slots__ = ("order",)
    order: int

    def __hash__(self) -> int:
        return self.order


class RunTask(asyncio.Task[Any]):
    __slots__ = ("order",)
    order: int
    cleans_up = False  # The run's end waits for such a task instead of cancelling it.

    def __hash__(self) -> int:
        return self.order

    def cancel(self, msg: Any = None) -> bool:
        if msg is None or not is_from_a_scope(msg) or self.done():
            return super().cancel(msg)
        loop: Any = self.get_loop()
        loop.cancel_scopes().cancel(self, self.order, msg)
        return True


def _no_io(what: str) -> Any:
    def refuse(self: RunLoop, *args: Any, **kwargs: Any) -> NoReturn:
        self.forbid(what)

    return refuse


# To a type checker, asyncio's base class demands all the I/O methods that this loop exists to leave out.
_Base: Any = asyncio.AbstractEventLoop


class RunLoop(_Base):  # type: ignore[misc]
    def __init__(self, seed: bytes, watchdog: Watchdog) -> None:
        self.wall = 0
        self.steady = 0
        self.heard: int | None = None  # `heard` and `settled` come from the entry being applied; see `Timing`.
        self.settled: int | None = None
        # When the held-back input arrived. No timer that is due later fires before that input.
        self.late_arrival: int | None = None
        self.listening = 0  # How many of its waits are for outside input.
        self.ready: deque[Callback] = deque()
        self.timers: TimerHeap | None = None
        self.wall_timers: TimerHeap | None = None
        self.tasks: list[RunTask] = []
        self.newest_task = 0  # Its `order`.
        self.generators: Generators | None = None
        self.stopping = 0  # How many operations have been cancelled, and have not stopped yet.
        self.halted = False
        self.halts = 0
        self.fault: Failure | None = None  # Why the run must be blocked.
        self.ran = False
        self.timeout_began: int | None = None  # When the last timeout that has fired was set.
        # The type of an exception that the code was handling when it began something in this activation.
        self.handling: str | None = None
        self.host_exception: BaseException | None = None  # What the code around the engine is handling.
        self.report: Callable[[dict[str, Any]], None] | None = None
        self._seed = self.uuid_seed = seed
        self._watchdog = watchdog
        self._order = int.from_bytes(seed[:7])
        self._random: random.Random | None = None
        self._scopes: CancelScopes | None = None
        self._uuids = 0
        self._prune_at = 64

    @property
    def random(self) -> random.Random:
        if self._random is None:
            self._random = random.Random(self._seed)
        return self._random

    def uuid(self) -> uuid.UUID:
        """Not drawn from `random`, which the code may seed alike in every run."""
        self._uuids += 1
        return uuid.UUID(bytes=blake3(b"%b%d" % (self.uuid_seed, self._uuids)).digest(16), version=4)

    def block(self, kind: str, message: str) -> NoReturn:
        if not self.halted:
            self.halted, self.fault = True, Failure(kind, message, "")
        self._halt()

    def _halt(self) -> NoReturn:
        self.halts += 1
        if self.halts > MOST_HALTS:
            self._watchdog.trip()
        raise Halt

    def forbid(self, what: str) -> NoReturn:
        self.block(
            "NotDeterministic",
            f"{what} cannot be replayed, so it may not run in `run`, at {user_line(sys._getframe())}. "
            "Move it into a step (or wait with ctx.sleep), then resume.",
        )

    def drain(self) -> None:
        """Run all ready callbacks, then each timer that is due, one at a time and the earliest first."""
        ready, watchdog = self.ready, self._watchdog
        while ready or ((self.timers or self.wall_timers) and self._fire_timer()):
            callback = ready.popleft()
            if callback.function is not None:
                self.ran = True
                callback.context.run(callback.function, *callback.args)
            if self.halted or watchdog.tripped:
                raise Halt

    def overdue(self, wall: int, steady: int, until: int | None = None) -> TimerHeap | None:
        """The timers that hold the one that fell due first, if any has by now, or by the steady time `until`."""
        if until is not None and until < steady:
            wall, steady = wall - (steady - until), until
        late = [
            (now - due, timers)
            for timers, now in ((self.timers, steady), (self.wall_timers, wall))
            if timers and (due := timers.earliest()) is not None and due <= now
        ]
        return max(late, key=itemgetter(0))[1] if late else None

    def fell_due_since(self, since: int, wall: int, steady: int) -> bool:
        """Whether a timer has fallen due between the steady time `since` and now."""
        if self.timers and self.timers.has_between(since, steady):
            return True
        return self.wall_timers is not None and self.wall_timers.has_between(since - steady + wall, wall)

    def was_due_by(self, steady: int) -> bool:
        """Whether a timer that has not fired was due by that time."""
        return self.overdue(self.wall, self.steady, steady) is not None

    def _fire_timer(self) -> bool:
        until = self.heard if self.listening else self.settled
        if self.late_arrival is not None:
            until = self.late_arrival if until is None else min(until, self.late_arrival)
        if timers := self.overdue(self.wall, self.steady, until):
            due = timers.earliest() or 0
            self.ready.append(callback := timers.pop())
            if callback.timeout:
                self.timeout_began = due - callback.timeout
        return timers is not None

    def call_when(self, due: int, function: Callable[[], object], *, wall: bool = False) -> Callback:
        return self._add_timer(due, Callback(function, (), copy_context()), wall)

    def label(self, label: TimerLabel, due: int, callback: Callback) -> Callback:
        """Have the run's state show this timer, which is on the steady clock."""
        assert self.timers
        callback.until = due - self.steady + self.wall
        self.timers.add_label(label, due, callback)
        return callback

    def _add_timer(self, due: int, callback: Callback, wall: bool = False) -> Callback:
        if wall:
            timers = self.wall_timers = self.wall_timers or TimerHeap()
        else:
            timers = self.timers = self.timers or TimerHeap()
        timers.add(due, callback)
        return callback

    def adopt(self, future: RunFuture | RunTask) -> None:
        if self.halted:
            self._halt()
        self._order = future.order = self._order + 1
        if (error := sys.exception()) is not self.host_exception and isinstance(error, Exception):
            self.handling = type(error).__name__

    def skip_futures(self, count: int) -> None:
        """Later futures get the hashes that they would have if this many had been made."""
        self._order += count

    def live_tasks(self) -> list[RunTask]:
        self.tasks = [task for task in self.tasks if not task.done()]
        return self.tasks

    def cancel_scopes(self) -> CancelScopes:
        self._scopes = self._scopes or CancelScopes(self.ready)
        return self._scopes

    def operation_stopped(self) -> None:
        self.stopping -= 1
        if self._scopes:
            self._scopes.operation_stopped()

    @property
    def has_pruned(self) -> bool:
        """Whether `tasks` has lost some that had ended, while the run's main task was alive."""
        return self._prune_at > 64

    def generator_began(self, generator: Any) -> None:
        self.generators = self.generators or Generators()
        self.generators.add(generator)

    def generator_dropped(self, generator: Any) -> None:
        if running_loop() is self and not self.halted and not is_collecting():
            self.close_generator(generator)
        elif self.generators:
            self.generators.keep(generator)

    def close_generator(self, generator: Any, *, last: bool = False) -> None:
        async def close() -> None:
            await generator.aclose()

        self.create_task(close()).cleans_up = True
        # If the run leaves memory before that task begins, the generator must still be unwound.
        if self.generators and not last:
            self.generators.add(generator)

    # What asyncio asks of a loop.

    def time(self) -> float:
        return self.steady / 1e6

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> Any:
        # A task that has awaited another loop's future tells nobody but itself: its next step carries an error.
        if not args and (held := get_referents(callback)) and type(held[-1]) is RuntimeError:
            self._refuse_foreign_future(callback.__self__, held[-1])
        handle = Callback(callback, args, copy_context() if context is None else context)
        if self.stopping and is_round(callback):
            self.cancel_scopes().add_round(callback.__self__, handle)
        else:
            self.ready.append(handle)
        return handle

    def _refuse_foreign_future(self, task: RunTask, error: RuntimeError) -> None:
        if "attached to a different loop" in str(error) and not self.halted:
            why = f"`run` awaited real I/O at {awaiting_line(task.get_coro())}. Move it into a step, then resume."
            self.halted, self.fault = True, Failure("NotDeterministic", why, "")

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> Any:
        if math.isnan(delay):
            raise ValueError("a delay cannot be NaN")
        handle = Callback(callback, args, copy_context() if context is None else context)
        if delay >= NEVER_SECONDS:
            return handle
        length = math.ceil(max(delay, 0) * 1e6)
        if (name := getattr(callback, "__name__", None)) in TIMEOUT_CALLBACKS or name == DEADLINE_CALLBACK:
            handle.timeout = length
        else:
            handle.began = self.steady
        due = self.steady + length
        return self.label(TimerLabel.TIMEOUT if handle.timeout else TimerLabel.SLEEP, due, self._add_timer(due, handle))

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:
        return self.call_later(when - self.time(), callback, *args, context=context)

    def create_future(self) -> asyncio.Future[Any]:
        future = RunFuture(loop=self)
        self.adopt(future)
        return future

    def create_task(self, coro: Any, **options: Any) -> RunTask:
        if self.halted:
            coro.close()  # Otherwise Python would warn that it was never awaited.
            self._halt()
        task = RunTask.__new__(RunTask)
        self.adopt(task)  # The task is hashed while it is being made.
        task.__init__(coro, loop=self, **options)  # type: ignore[misc]
        if len(self.tasks) >= self._prune_at:
            self._prune_at = 2 * len(self.live_tasks()) + 64
        if 1024 < self._prune_at < 2**21:  # Starting a very wide `gather` is slow, but it is not a spin.
            self._watchdog.progress += 1
        self.tasks.append(task)
        self.newest_task = task.order
        return task

    get_debug = bool  # Every new future calls this, and `bool()` gives False without entering Python.

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if self.report and not self.halted:
            self.report(context)

    run_in_executor = _no_io("a thread")
    call_soon_threadsafe = _no_io("a callback from a thread")
    getaddrinfo = getnameinfo = _no_io("a name look-up")
    subprocess_exec = subprocess_shell = _no_io("a subprocess")
    create_connection = create_unix_connection = create_datagram_endpoint = _no_io("a connection")
    create_server = create_unix_server = start_tls = sendfile = _no_io("a connection")
    sock_connect = sock_accept = sock_recv = sock_recv_into = sock_recvfrom = _no_io("a socket")
    sock_sendall = sock_sendto = sock_sendfile = add_reader = add_writer = _no_io("a socket")
    connect_read_pipe = connect_write_pipe = _no_io("a pipe")
    add_signal_handler = _no_io("a handler for process signals")
