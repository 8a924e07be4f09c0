"""Keeps a connection to the outside broker, and joins the reader and the events to it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from aiomqtt import MqttError

from ..runtime.errors import Rejected, SetupError, StoreError
from ..runtime.messages import Job
from ..runtime.names import escape, printable
from ..topics.service import Service
from .backoff import Backoff
from .events import Events
from .link import Link, logger
from .loopback import Loopback
from .options import BridgeOptions
from .packets import Incoming
from .reader import CALLER, Reader

LONGEST_PAUSE_SECONDS = 10.0
DRAIN_SECONDS = 3.0
REPORTS_A_SECOND = 20


class Bridge:
    """Make it before the runtime opens. After that it can be started and stopped any number of times.

    In a cluster only the leader has one, and it connects only while `permit` says that it still leads.
    """

    def __init__(
        self,
        service: Service,
        options: BridgeOptions,
        *,
        events: Events | None = None,
        permit: Callable[[], bool] = lambda: True,
    ) -> None:
        self.events = events or Events(service.runtime, options.events == "all")
        self.online = False
        self._service = service
        self._options = options
        self._client_id = options.client_id or f"mqttflow-{escape(service.prefix)}"
        self._permit = permit
        self._reader: Reader | None = None
        self._task: asyncio.Task[None] | None = None
        self._leave = asyncio.Event()
        self._second = self._reports = 0

    async def start(self) -> None:
        """Wait until it is online. Raises `SetupError` if the broker turns it down; one that is away is waited for."""
        started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._leave.clear()
        try:
            self._reader = Reader(
                self._service, self._report, self.events, hears_no_events=self._options.protocol == "5"
            )
            await self._reader.start()
            self._task = asyncio.create_task(self._stay_connected(started), name="mqttflow-bridge")
            await started
        except BaseException:
            await self.stop(drain=False)
            raise

    async def stop(self, *, drain: bool = True) -> None:
        """With `drain`, finish what is under way and say goodbye. What is left over is in the store."""
        task, self._task = self._task, None
        try:
            if task and drain and self.online:
                self._leave.set()
                await asyncio.wait([task], timeout=DRAIN_SECONDS)
        finally:
            if self._reader:
                self._reader.stop()
            if task:
                task.cancel()
                await asyncio.wait([task])

    async def _stay_connected(self, started: asyncio.Future[None]) -> None:
        backoff = Backoff(LONGEST_PAUSE_SECONDS)
        while not self._leave.is_set():
            began = monotonic()
            try:
                await self._connect(started)
                return
            except* SetupError as errors:
                why = str(_first(errors))
                if not started.done():
                    started.set_exception(_first(errors))
            except* (MqttError, StoreError) as errors:
                why = str(_first(errors).__cause__ or _first(errors))
            except* Exception as errors:
                why = "an internal error"
                logger.error("the bridge failed", exc_info=_first(errors))
            if started.done() and not started.cancelled() and started.exception():
                return
            if monotonic() - began > 2 * LONGEST_PAUSE_SECONDS:
                backoff.reset()
            logger.warning("no connection to %s (%s); trying again", self._options.address, printable(why))
            await backoff.pause()

    async def _connect(self, started: asyncio.Future[None]) -> None:
        self._check_permit()
        prefix, reader = self._service.prefix, self._reader
        link = Link(self._options, self._client_id, f"{prefix}/status" if reader else None, self._report)
        loopback = Loopback(link, prefix, self._client_id)
        link.senders.append(loopback.send)
        link.on_message = partial(self._receive, link, loopback)
        if reader:
            reader.attach(link)
        try:
            async with link.client.connection(), asyncio.TaskGroup() as group:
                self._check_permit()
                tasks = [group.create_task(link.client.until_lost())]
                if not link.can_retain:
                    raise SetupError(f"{self._options.address} keeps no retained messages, which the events need")
                await loopback.open()
                if self.events:
                    ready = asyncio.Event()
                    tasks.append(group.create_task(self.events.follow(link, loopback, ready.set)))
                    await ready.wait()
                if reader:
                    await reader.open(link, loopback)
                self._set_online(True)
                logger.info("connected to %s as %s", self._options.address, self._client_id)
                with suppress(asyncio.InvalidStateError):
                    started.set_result(None)
                await self._leave.wait()
                await self._drain(link)
                for task in tasks:
                    task.cancel()
        finally:
            self._set_online(False)
            link.close()
            loopback.close()
            if reader:
                reader.detach()

    def _check_permit(self) -> None:
        if not self._permit():
            raise MqttError("this node may no longer be the leader")

    def _receive(self, link: Link, loopback: Loopback, message: Incoming) -> None:
        if message.topic.startswith(loopback.stem):
            loopback.receive(message)
            link.acknowledge(message)
        elif self._reader:
            self._reader.receive(link, message)

    async def _drain(self, link: Link) -> None:
        reader = self._reader
        if reader:
            reader.stop_reading()
            await link.until(lambda: reader.idle and not link.held_bytes)
        if self.events:
            await self.events.drained()
        if reader:
            reader.announce(b"offline")  # After a goodbye, the broker publishes no will.
            await link.until(lambda: reader.idle and link.idle)

    def _set_online(self, online: bool) -> None:
        if online != self.online:
            self._service.announce(online)
        self.online = online

    def _report(self, topic: str, why: Rejected) -> None:
        """Log it and list it with the rejected commands. It is not published, as that might be refused too."""
        second = int(monotonic())
        self._second, self._reports = second, self._reports + 1 if second == self._second else 1
        runtime = self._service.runtime

        async def keep() -> None:
            runtime.rejections.keep(topic, CALLER, why)

        if self._reports <= REPORTS_A_SECOND:
            runtime.pump.submit(Job(keep))


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
