"""Knows how far the clients' input has been read, so that no timeout fires while a packet waits.

The event loop reads every socket that has something within a few of its turns. So after those turns, a connection
that was not read and is not held up had nothing waiting. Only the others are looked at, and idle ones cost nothing.
"""

import asyncio
import selectors
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Protocol

from .limits import ACCEPT_BACKLOG

POLL_SECONDS = 0.1
DRAIN_POLL_SECONDS = 0.005
PAUSE_SECONDS = 1  # Polls that are further apart show that the process was paused or stalled.
STUCK_SECONDS = 10  # A packet about which a plugin has not answered for so long holds up no timeout any more.
TURNS_TO_READ = 5  # From accepting a socket to its first packet, on asyncio's loop and with TLS.


class Input(Protocol):
    """One connection."""

    @property
    def handled_bytes(self) -> int:
        """Up to the end of the packet that is being handled."""

    @property
    def awaits_plugin_since(self) -> float | None: ...

    def is_caught_up(self, poll_began: float) -> bool:
        """Whether all that it has sent has been handled. The loop has polled its socket since `poll_began`."""

    def arrived_bytes(self) -> int:
        """At least as many as it has sent so far."""


class Intake:
    """A source for the engine's `deadlines`. Times are those of `time.monotonic`."""

    def __init__(self) -> None:
        self.read_until = monotonic()  # All input from before this time has been handled, except that of `behind`.
        self.behind: dict[Input, float] = {}  # Each with a time before which none of its waiting input arrived.
        self.awake_since = self.read_until
        self._listeners = selectors.DefaultSelector()
        self._tasks: set[asyncio.Task[None]] = {asyncio.Task(self._keep_polling())}

    def watch_listeners(self, descriptors: Iterable[int]) -> None:
        for descriptor in descriptors:
            self._listeners.register(descriptor, selectors.EVENT_READ)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._listeners.close()

    def waited(self, connection: Input) -> float:
        """The most seconds that this connection's current packet can have waited."""
        return monotonic() - self.behind.get(connection, self.read_until)

    def drain(self, done: Callable[[], None]) -> None:
        self._tasks.add(task := asyncio.Task(self._drain(done)))
        task.add_done_callback(self._tasks.discard)

    async def _drain(self, done: Callable[[], None]) -> None:
        await self._poll()
        marks = {each: each.arrived_bytes() for each in self.behind}
        while marks := {each: mark for each, mark in marks.items() if self._is_worth_waiting_for(each, mark)}:
            await asyncio.sleep(DRAIN_POLL_SECONDS)
            await self._poll()
        done()

    def _is_worth_waiting_for(self, connection: Input, mark: int) -> bool:
        if connection not in self.behind or connection.handled_bytes > mark:
            return False
        since = connection.awaits_plugin_since
        return since is None or self.read_until - max(since, self.awake_since) < STUCK_SECONDS

    async def _keep_polling(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self._poll()

    async def _poll(self) -> None:
        began = monotonic()
        for _ in range(ACCEPT_BACKLOG):  # uvloop accepts one connection in each turn.
            if not (self._listeners.get_map() and self._listeners.select(0)):
                break
            await asyncio.sleep(0)
        for _ in range(TURNS_TO_READ):
            await asyncio.sleep(0)
        for each in [each for each in self.behind if each.is_caught_up(began)]:
            del self.behind[each]
        if (now := monotonic()) - self.read_until > PAUSE_SECONDS:
            self.awake_since = now
        self.read_until = max(self.read_until, began)


class SilenceTimer:
    """Calls `expire` once input has been read up to `seconds` after the time that `since` gives."""

    def __init__(self, intake: Intake, seconds: float, since: Callable[[], float], expire: Callable[[], None]) -> None:
        self._intake = intake
        self._seconds = seconds
        self._since = since
        self._expire = expire
        self._handle = asyncio.get_running_loop().call_later(seconds, self._check)

    def cancel(self) -> None:
        self._handle.cancel()

    def _check(self) -> None:
        due = self._since() + self._seconds
        if self._intake.read_until >= due:
            self._expire()
        else:
            self._handle = asyncio.get_running_loop().call_later(max(due - monotonic(), POLL_SECONDS / 2), self._check)
