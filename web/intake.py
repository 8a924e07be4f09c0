"""Tells the engine when the commands that had reached the HTTP port are in, so that they win over a timeout."""

from __future__ import annotations

import asyncio
import select
import socket
from collections.abc import Callable, Collection, Iterable
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from starlette.types import Message, Receive, Scope, Send

# Waiting is counted in checks, not by the clock, so that a pause of this process uses none of it.
LOOK_SECONDS = 0.001
LOOKS_FOR_CLIENTS = 500  # The most checks while only clients are awaited.
LOOKS_FOR_US = 30_000  # The most checks while we are the cause, as when a password check hangs.
QUIET_SECONDS = 0.25  # A client that has been silent for this long was not held up by us.
ITERATIONS = 4  # Iterations of the event loop from a readable socket to its protocol or its request's task.
IN_SCOPE = "mqttflow.request"


def command_is_in(scope: Scope) -> None:
    """The request brings nothing more, so no timer need wait for it, however long it waits for its run."""
    scope[IN_SCOPE].is_over = True


class Request:
    """A request that may carry a command, or a WebSocket. It sees what the app receives and sends."""

    __slots__ = ("_messages", "_receive", "_send", "awaits_client_since", "is_over", "is_socket")

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._messages = 0
        self.is_socket = scope["type"] == "websocket"
        self.is_over = False
        self.awaits_client_since: float | None = None

    async def receive(self) -> Message:
        self.awaits_client_since = monotonic()
        try:
            message = await self._receive()
        finally:
            self.awaits_client_since = None
        self._messages += 1
        return message

    async def send(self, message: Message) -> None:
        self.is_over |= not self.is_socket
        await self._send(message)

    def may_bring_command(self, now: float) -> bool:
        if self.is_over or self.awaits_client_since is None:
            return not self.is_over
        is_between_frames = self.is_socket and self._messages > 1
        return not is_between_frames and now - self.awaits_client_since < QUIET_SECONDS


class HttpIntake:
    """A source of input for `runtime.add_source`. Without `watch`, it knows only the requests that the app got."""

    def __init__(self) -> None:
        self.requests: set[Request] = set()
        self.new_connections: WeakKeyDictionary[object, float] = WeakKeyDictionary()  # Without a request as yet.
        self._listeners: Collection[socket.socket] = ()
        self._connections: Collection[Any] = ()
        self._tasks: set[asyncio.Task[None]] = set()

    def watch(self, listeners: Collection[socket.socket], connections: Collection[Any] = ()) -> None:
        """`connections` is the server's own set of protocols."""
        self._listeners, self._connections = listeners, connections

    def drain(self, done: Callable[[], None]) -> None:
        if self.requests or self.new_connections or self._connections or _readable(self._listeners):
            self._tasks.add(task := asyncio.create_task(self._drain(done), name="mqttflow-http-drain"))
            task.add_done_callback(self._tasks.discard)
        else:
            done()

    async def _drain(self, done: Callable[[], None]) -> None:
        try:
            await self._accept_waiting()
            looks = await self._read_waiting()
            await self._finish_requests(looks)
        finally:
            done()

    async def _accept_waiting(self) -> None:
        """At start-up the port is taken some time before it is served."""
        for _ in range(socket.SOMAXCONN):
            if not _readable(self._listeners):
                break
            await asyncio.sleep(0 if self._connections else LOOK_SECONDS)
        await _let_loop_run()

    async def _read_waiting(self) -> int:
        """A new client may have been waiting for our part of a TLS handshake. Returns the looks that are left."""
        connections, new, looks = list(self._connections), list(self.new_connections), LOOKS_FOR_CLIENTS
        while looks:
            connections, now = _with_input(connections), monotonic()
            new = [each for each in new if now - self.new_connections.get(each, -QUIET_SECONDS) < QUIET_SECONDS]
            if not (connections or new):
                break
            looks -= 1
            await asyncio.sleep(LOOK_SECONDS)
        await _let_loop_run()
        return looks

    async def _finish_requests(self, looks: int) -> None:
        requests = list(self.requests)
        for _ in range(LOOKS_FOR_US):
            now = monotonic()
            requests = [each for each in requests if each.may_bring_command(now)]
            if all(each.is_socket or each.awaits_client_since is not None for each in requests):
                if not requests or looks <= 0:
                    return
                looks -= 1
            await asyncio.sleep(LOOK_SECONDS)
            await _let_loop_run()


async def _let_loop_run() -> None:
    for _ in range(ITERATIONS):
        await asyncio.sleep(0)


def _with_input(connections: list[Any]) -> list[Any]:
    """Those with bytes that are unread, or with pipelined requests."""
    sockets = {each: each.transport.get_extra_info("socket") for each in connections if not each.transport.is_closing()}
    readable = _readable(filter(None, sockets.values()))
    return [
        each
        for each, sock in sockets.items()
        if getattr(each, "has_requests_queued", False) or (sock and sock.fileno() in readable)
    ]


def _readable(sockets: Iterable[socket.socket]) -> set[int]:
    poll = select.poll()
    for each in sockets:
        if (number := each.fileno()) >= 0:
            poll.register(number, select.POLLIN)
    return {number for number, _ in poll.poll(0)}
