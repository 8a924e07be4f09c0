"""The program of a process that runs tasks, one at a time. `processes.py` starts it.

Its channel is a socket, on which each frame is a length and a msgpack array. Its lifeline is a pipe on which nothing
is ever written, and whose end tells that the parent has died.
"""

from __future__ import annotations

import asyncio
import fcntl
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Awaitable
from contextlib import suppress
from enum import StrEnum, auto
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from msgspec import msgpack

from ..errors import SetupError
from ..model.tasks import Assignment, TaskOutcome
from ..sandbox.forks import descriptor_withheld
from ..sandbox.modules import application_modules
from ..settings import Settings
from ..values import failures
from ..values.classes import STORABLE_IN
from .lifespans import Lifespans, lifespans_in, lifespans_named
from .log_fields import add_step_fields
from .script import Script, ScriptFinder
from .task_body import TaskBody

LENGTH_BYTES = 8
INTERRUPT = signal.SIGUSR1
NICENESS = 5  # The server's own work goes first.


class Setup(NamedTuple):
    """The first frame from the parent."""

    limits: dict[str, Any]
    log_level: int
    script: Script | None
    lifespans: list[str] | None  # Their references, if the engine was given some.
    storable_in: dict[str, str]


class Said(StrEnum):
    """The first item of a frame from the child. The first four name a method of `TaskSink`, whose arguments follow."""

    BEGAN = auto()
    COST = auto()
    HEARTBEAT = auto()
    EMIT = auto()
    OUTCOME = auto()
    LOG = auto()


def framed(content: object) -> bytes:
    data = msgpack.encode(content)
    return len(data).to_bytes(LENGTH_BYTES) + data


def main(channel: int, lifeline: int) -> None:
    _die_with_parent(lifeline)
    os.nice(NICENESS)
    with suppress(OSError):  # When memory runs out, Linux is to kill this process and not the server.
        Path("/proc/self/oom_score_adj").write_text("1000")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # A service manager signals all processes at once.
        signal.signal(number, lambda *_: None)
    os.set_inheritable(channel, False)
    with socket.socket(fileno=channel) as sock, sock.makefile("rb") as reader, descriptor_withheld(channel):
        limits, level, script, chosen, storable_in = msgpack.decode(_read(reader), type=Setup)
        STORABLE_IN.update(storable_in)
        if script:
            sys.meta_path.insert(0, ScriptFinder(script))
        logging.basicConfig(level=level, handlers=[to_parent := _Channel(sock)], format="%(message)s")
        runner, decode = _TaskRunner(to_parent, Settings(**limits), chosen), msgpack.Decoder(Assignment).decode
        with suppress(ConnectionError):
            while data := _read(reader):
                runner.run(decode(data))
        runner.close()


def _read(reader: BinaryIO) -> bytes:
    return reader.read(int.from_bytes(reader.read(LENGTH_BYTES)))


def _die_with_parent(lifeline: int) -> None:
    """Together with the processes that a task has started, which are in this one's group."""

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    os.set_inheritable(lifeline, False)
    if sys.platform == "linux":  # The kernel sends this itself, even while native code keeps the thread from running.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=watch, name="mqttflow-lifeline", daemon=True).start()


class _TaskRunner:
    """A plain function runs on the main thread, where a signal can interrupt it. The lifespans and the async functions
    share an event loop on another.
    """

    def __init__(self, channel: _Channel, limits: Settings, chosen: list[str] | None) -> None:
        self._channel = channel
        self._limits = limits
        self._chosen = chosen
        self._loop = asyncio.new_event_loop()
        self._lifespans: dict[str, Lifespans] = {}  # By the module of a task.
        self._body: TaskBody | None = None
        self._task: asyncio.Task[Any] | None = None
        threading.Thread(target=self._loop.run_forever, name="mqttflow-tasks", daemon=True).start()
        signal.signal(INTERRUPT, self._interrupt)

    def run(self, assignment: Assignment) -> None:
        sink = _AttemptSink(self._channel)
        body = TaskBody(assignment, sink, self._limits)
        try:
            self._open_lifespans((assignment.function or "").partition(":")[0])
        except SetupError as error:
            outcome = TaskOutcome(error=failures.record(error, self._limits))
        else:
            self._body = body
            outcome = body.call(self._on_loop)
            self._body = None
        for stream in (sys.stdout, sys.stderr):  # A process that is killed flushes nothing.
            with suppress(OSError, ValueError, AttributeError):
                stream.flush()
        sink.close(outcome)

    def close(self) -> None:
        while self._lifespans:
            self._on_loop(self._lifespans.popitem()[1].close())

    def _open_lifespans(self, module: str) -> None:
        if any(each.failure for each in self._lifespans.values()):
            self.close()  # Otherwise every later task of this process would fail for want of that lifespan.
        if module in self._lifespans or module not in sys.modules:
            return
        member = type("Member", (), {"__module__": module})
        modules = [sys.modules[module], *application_modules([member])]
        lifespans = Lifespans(lifespans_in(modules) if self._chosen is None else lifespans_named(self._chosen, modules))
        try:
            self._on_loop(lifespans.open())
        except SetupError:
            self._on_loop(lifespans.close())
            raise
        self._lifespans[module] = lifespans

    def _on_loop(self, coroutine: Awaitable[Any]) -> Any:
        async def caught() -> tuple[Any, BaseException | None]:
            self._task = asyncio.current_task()
            try:
                return await coroutine, None
            except BaseException as error:  # A `SystemExit` would stop the loop.
                return None, error
            finally:
                self._task = None

        value, error = asyncio.run_coroutine_threadsafe(caught(), self._loop).result()
        if error:
            raise error
        return value

    def _interrupt(self, *_: object) -> None:
        """Lets the function's `finally` blocks run before the parent kills the process."""
        if self._body is None:
            os.killpg(0, signal.SIGKILL)
            return
        self._body.memo.cancelled = True
        if (task := self._task) is None:
            raise asyncio.CancelledError
        self._loop.call_soon_threadsafe(task.cancel)


class _Channel(logging.Handler):
    """The way to the parent, for any thread. Log records go there too, so that they are written as the server's are."""

    def __init__(self, sock: socket.socket) -> None:
        super().__init__()
        self._sock = sock
        self.sending = threading.RLock()
        self.addFilter(add_step_fields)

    def send(self, said: Said, *content: object) -> None:
        with self.sending:
            self._sock.sendall(framed((said, *content)))

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.format(record)  # This fills in `message` and `exc_text`.
            plain = {name: value for name, value in vars(record).items() if type(value) in (str, int, float, bool)}
            self.send(Said.LOG, plain | {"msg": record.message})
        except Exception:
            self.handleError(record)


class _AttemptSink:
    """One attempt's `TaskSink`. What a thread of the task says after the outcome is dropped."""

    def __init__(self, channel: _Channel) -> None:
        self._channel = channel
        self._is_open = True
        self.began = partial(self._send, Said.BEGAN)
        self.cost = partial(self._send, Said.COST)
        self.heartbeat = partial(self._send, Said.HEARTBEAT)
        self.emit = partial(self._send, Said.EMIT)
        self.close = partial(self._send, Said.OUTCOME)

    def _send(self, said: Said, *content: object) -> None:
        with self._channel.sending:
            if self._is_open:
                self._is_open = said is not Said.OUTCOME
                self._channel.send(said, *content)
