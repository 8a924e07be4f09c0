"""Spawned processes that run tasks. One is started when a task finds none idle, and stays for the next."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, cast

import msgspec
from msgspec import msgpack

from ..api.lifespan import Lifespan
from ..errors import TaskCrashed
from ..model.tasks import Assignment, TaskOutcome
from ..sandbox.forks import descriptor_withheld
from ..settings import Settings
from ..values import failures
from ..values.classes import STORABLE_IN
from .child import INTERRUPT, LENGTH_BYTES, Said, Setup, framed, main
from .lifespans import CLOSING_SECONDS
from .script import running_script
from .task_body import TaskSink

CLEAN_UP_SECONDS = 1.0  # Between the interrupt of a task and the kill of its process.

_PROGRAM = (
    f"import sys; channel, lifeline, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; from {main.__module__} import main;"
    "main(int(channel), int(lifeline))"
)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class TaskProcesses:
    def __init__(self, size: int, limits: Settings, lifespans: Sequence[Lifespan[Any]] | None = None) -> None:
        """Without `lifespans`, a process opens those of the application's modules that it has imported."""
        self._limits = limits
        self._lifespans = lifespans
        self._slots = asyncio.Semaphore(size)
        self._all: set[_Process] = set()
        self._idle: list[_Process] = []

    async def run(
        self, assignment: Assignment, sink: TaskSink, has_room: Callable[[], None] = lambda: None
    ) -> TaskOutcome:
        """Waits for a free process. If it is cancelled, the work has ended by the time that it raises."""
        async with self._slots:
            has_room()
            try:
                process = await self._take()
            except OSError as error:
                return self._crashed(f"no process could be started for the task {assignment.name!r}: {error}")
            outcome = None
            try:
                outcome = await asyncio.shield(process.begin(assignment, sink))
            except asyncio.CancelledError:
                await process.interrupt()
                raise
            finally:
                if outcome is None:
                    await self._end(process)
            if outcome is None:
                return self._crashed(f"the process of the task {assignment.name!r} {process.fate}")
            self._idle.append(process)
            return outcome

    async def close(self) -> None:
        """Idle processes first close their lifespans."""
        idle, self._idle = self._idle, []
        try:
            await asyncio.gather(*[process.dismiss() for process in idle])
        finally:
            await asyncio.gather(*map(self._end, list(self._all)))

    async def _take(self) -> _Process:
        while self._idle:
            if (process := self._idle.pop()).is_alive:
                return process
            await self._end(process)
        self._all.add(process := _Process())
        try:
            await process.connect(self._limits, self._lifespans)
        except BaseException:
            await self._end(process)
            raise
        return process

    async def _end(self, process: _Process) -> None:
        await process.end()
        self._all.discard(process)

    def _crashed(self, why: str) -> TaskOutcome:
        return TaskOutcome(error=failures.record(TaskCrashed(why), self._limits))


class _Process(asyncio.Protocol):
    def __init__(self) -> None:
        self._buffer = bytearray()
        self._transport: asyncio.Transport | None = None
        self._attempt: tuple[asyncio.Future[TaskOutcome | None], TaskSink] | None = None
        self._is_killed = False
        self._gone = asyncio.Event()
        with ExitStack() as kept, ExitStack() as given:
            self._socket, channel = socket.socketpair()
            lifeline, ours = os.pipe()
            kept.callback(os.close, ours)
            kept.enter_context(descriptor_withheld(ours))
            kept.enter_context(self._socket)
            given.callback(os.close, lifeline)
            descriptors = given.enter_context(channel).fileno(), lifeline
            command = [sys.executable, "-c", _PROGRAM, *map(str, (*descriptors, *sys.path))]
            self._popen = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=descriptors, process_group=0)
            self._descriptors = kept.pop_all()

    async def connect(self, limits: Settings, lifespans: Sequence[Lifespan[Any]] | None) -> None:
        await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=self._socket.dup())
        sizes = {name: getattr(limits, name) for name in ("max_message_bytes", "max_value_bytes", "max_depth")}
        chosen = None if lifespans is None else [each.reference for each in lifespans]
        setup = Setup(sizes, logging.getLogger().getEffectiveLevel(), running_script(), chosen, STORABLE_IN)
        if self._transport:
            self._transport.write(framed(setup))

    @property
    def is_alive(self) -> bool:
        return self._transport is not None and not self._transport.is_closing()

    @property
    def fate(self) -> str:
        code = self._popen.returncode
        if code == -signal.SIGKILL:
            return "was killed, perhaps because it had run out of memory"
        return f"exited with code {code}" if code >= 0 else f"died of signal {-code} ({signal.strsignal(-code)})"

    def begin(self, assignment: Assignment, sink: TaskSink) -> asyncio.Future[TaskOutcome | None]:
        """The outcome is None if the process has died."""
        outcome: asyncio.Future[TaskOutcome | None] = asyncio.get_running_loop().create_future()
        self._attempt = outcome, sink
        if self._transport and self.is_alive:
            self._transport.write(framed(assignment))
        else:
            self._conclude(None)
        return outcome

    async def interrupt(self) -> None:
        if self._attempt and not self._is_killed:
            self._popen.send_signal(INTERRUPT)
            await asyncio.wait([self._attempt[0]], timeout=CLEAN_UP_SECONDS)

    async def dismiss(self) -> None:
        if self._transport and self.is_alive:
            self._transport.write_eof()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._gone.wait(), CLOSING_SECONDS)

    async def end(self) -> None:
        if not self._is_killed:
            self._is_killed = True
            with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a group of zombies.
                os.killpg(self._popen.pid, signal.SIGKILL)
            if self._transport:
                self._transport.abort()
            self._descriptors.close()
        while self._popen.poll() is None:
            await asyncio.sleep(0.002)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        self._gone.set()
        self._conclude(None)

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= (end := LENGTH_BYTES + int.from_bytes(buffer[:LENGTH_BYTES])):
            try:
                said, *content = msgpack.decode(buffer[LENGTH_BYTES:end])
            except (ValueError, TypeError):  # An interrupt has cut a frame short.
                self._conclude(None)
                return
            del buffer[:end]
            if said == Said.LOG:
                _log(logging.makeLogRecord(*content))
            elif said == Said.OUTCOME:
                self._conclude(msgspec.convert(content[0], TaskOutcome))
            elif self._attempt:
                getattr(self._attempt[1], said)(*content)

    def _conclude(self, outcome: TaskOutcome | None) -> None:
        attempt, self._attempt = self._attempt, None
        if attempt:
            attempt[0].set_result(outcome)


def _log(record: logging.LogRecord) -> None:
    if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
        logger.handle(record)
