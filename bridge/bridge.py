"""Keeps a connection to the outside broker, and joins the reader and the events to it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic

from ..packets.client import Incoming
from ..packets.connect import NEVER_EXPIRES
from ..runtime.errors import Code, Rejected, SetupError, StoreError, printable
from ..runtime.model.names import escape
from ..topics.service import Service
from .connection import Disconnected
from .events import Events
from .gaps import CONVINCING_RUN, Gaps
from .link import BridgeLink, logger
from .loopback import Loopback
from .options import BridgeOptions
from .reader import CALLER, BridgeReader
from .reconnect import stay_connected, until_ready
from .stalls import BrokerStalls
from .suspects import Suspects

LONGEST_PAUSE_SECONDS = 10.0
FINISH_SECONDS = 3.0
REPORTS_A_SECOND = 20
LOSS_REPORT_SECONDS = 1.0
NO_BROKER = "there is no connection to the broker"
DEPOSED = "this node may no longer be the leader"


class Bridge:
    """Make it before the runtime opens, so that no timeout fires ahead of the broker's backlog.

    It can be started and stopped any number of times. In a cluster only the leader's is started, and it connects only
    while `permit` says that this node still leads.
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
        self._service = service
        self._options = options
        self.client_id = options.client_id or f"mqttflow-{escape(service.prefix)}"
        self._permit = permit
        self._suspects = Suspects()
        self._stalls = BrokerStalls(service.runtime.hear_again)
        self._reader: BridgeReader | None = None
        self._task: asyncio.Task[None] | None = None
        self._leave = asyncio.Event()
        self._online: tuple[BridgeLink, Loopback] | None = None
        self._drains: list[Callable[[], None]] = []
        self._dropped = 0  # Messages that the broker has dropped, and that are not reported yet.
        self._second = self._reports = 0
        service.runtime.add_source(self)
        service.runtime.expect_gateway()
        service.health_checks.append(self._outage)

    @property
    def online(self) -> bool:
        return self._online is not None

    async def start(self) -> None:
        """Wait until it is online. Raises `SetupError` if the broker turns it down; one that is away is waited for."""
        started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._leave.clear()
        try:
            reader = self._reader = BridgeReader(self._service, self._options, self._report, self.events)
            await reader.start()
            serve, failed = partial(self._serve, reader, started), partial(self._failed, started)
            connecting = stay_connected(serve, failed, LONGEST_PAUSE_SECONDS)
            self._task = asyncio.create_task(connecting, name="mqttflow-bridge")
            await until_ready(started, self._task)
        except BaseException:
            await self.stop(politely=False)
            raise

    async def stop(self, *, politely: bool = True) -> None:
        """With `politely`, finish what is under way and send DISCONNECT. What is left over stays in the store."""
        task, self._task = self._task, None
        try:
            if task and politely and self.online:
                self._leave.set()
                await asyncio.wait([task], timeout=FINISH_SECONDS)
        finally:
            self._leave.set()
            if self._reader:
                self._reader.stop()
            if task:
                task.cancel()
                await asyncio.wait([task])

    def drain(self, done: Callable[[], None]) -> None:
        """As the engine's source of input: call `done` when the engine has all that the broker has for us now.

        While the broker is away, that is after the next connection's backlog.
        """
        self._drains.append(done)
        if self._online:
            self._send_marker(self._online, done)

    def _send_marker(self, online: tuple[BridgeLink, Loopback], done: Callable[[], None]) -> None:
        """`done` also waits for the commits, because a node that loses the lead discards the commands in its queue."""
        (link, loopback), reader, sent_at = online, self._reader, self._service.runtime.clock.steady()

        def returned() -> None:
            self._stalls.answered()
            if reader:
                reader.caught_up_at = sent_at
            link.after_commits(committed)

        def committed() -> None:
            if self._online is not online or self._leave.is_set():  # A bridge that is stopping ignores messages.
                return
            if self._permit():
                self._drains.remove(done)
                done()
            else:
                link.connection.abort(DEPOSED)

        self._stalls.asked()
        loopback.sync(returned)

    def _outage(self) -> str | None:
        return NO_BROKER if self._permit() and not self.online else None

    def _failed(self, started: asyncio.Future[None], error: Exception) -> bool:
        if isinstance(error, SetupError) and not started.done():
            raise error
        if isinstance(error, SetupError | Disconnected | StoreError):
            why = str(error)
        else:
            why = "an internal error"
            logger.error("the bridge failed", exc_info=error)
        logger.warning("no connection to %s (%s); trying again", self._options.address, printable(why))
        is_narrowing, self._suspects.is_narrowing = self._suspects.is_narrowing, False
        return is_narrowing

    async def _serve(self, reader: BridgeReader, started: asyncio.Future[None]) -> None:
        """Serve one connection until it ends."""
        if self._leave.is_set():
            return
        self._check_permit()
        prefix, gaps = self._service.prefix, Gaps(reader.copies_withheld)

        def receive(link: BridgeLink, message: Incoming) -> None:
            if self._stalls.asked_at:
                self._stalls.answered()
            if message.packet_id:
                if missing := gaps.before(message):
                    self._count_dropped(missing)
                if gaps.messages % CONVINCING_RUN == 0:  # A gap shows only when a message follows it.
                    loopback.sync(lambda: None)
            if message.topic.startswith(loopback.stems):
                loopback.receive(message)
                link.acknowledge(message)
            else:
                reader.receive(link, message)

        link = BridgeLink(self._options, self.client_id, f"{prefix}/status", self._suspects, receive, self._report)
        loopback = Loopback(link, prefix, self.client_id, self._report)
        link.senders.append(loopback.send)
        reader.attach(link)
        try:
            async with link.opened(), asyncio.TaskGroup() as group:
                self._check_permit()
                self._check_session(link, reader, first=not started.done())
                await loopback.open()
                await link.resume_exactly_once(loopback.spare_topic)
                ready = asyncio.Event()
                following = group.create_task(self.events.follow(link, loopback, ready.set))
                await ready.wait()
                await reader.open(link, loopback)
                self._service.runtime.hear_again()
                self._set_online((link, loopback))
                logger.info("connected to %s as %s", self._options.address, self.client_id)
                if not started.done():
                    started.set_result(None)
                await self._leave.wait()
                await self._finish(link, reader)
                following.cancel()
        finally:
            self._set_online(None)
            loopback.close()
            reader.detach()

    def _check_permit(self) -> None:
        if not self._permit():
            raise Disconnected(DEPOSED)

    def _check_session(self, link: BridgeLink, reader: BridgeReader, first: bool) -> None:
        seconds = link.session_seconds
        if first and seconds is not None and seconds != NEVER_EXPIRES:
            logger.warning("the broker keeps messages for the bridge only through an absence of %d s", seconds)
        if reader.had_session() and not link.session_present:
            self._report_loss(
                "the broker has lost the bridge's session, and with it any command or message that came while the "
                "bridge was away; it must keep sessions across its own restart, and for long enough"
            )

    async def _finish(self, link: BridgeLink, reader: BridgeReader) -> None:
        reader.stop_reading()
        await link.until(lambda: reader.idle and not link.held_bytes)
        await self.events.drained()
        reader.announce(b"offline")  # After a DISCONNECT, the broker publishes no will.
        await link.until(lambda: reader.idle and link.idle)

    def _set_online(self, online: tuple[BridgeLink, Loopback] | None) -> None:
        if (online is not None) != self.online:
            self._service.announce(online is not None)
        self._online = online
        if online:
            for done in self._drains:
                self._send_marker(online, done)

    def _count_dropped(self, count: int) -> None:
        if not self._dropped:
            asyncio.get_running_loop().call_later(LOSS_REPORT_SECONDS, self._report_dropped)
        self._dropped += count

    def _report_dropped(self) -> None:
        count, self._dropped = self._dropped, 0
        self._report_loss(
            f"the broker has dropped about {count:,} commands or messages for the bridge, as its queue was full or "
            "they expired; make its queue longer (in Mosquitto, max_queued_messages)"
        )

    def _report_loss(self, why: str) -> None:
        logger.warning(why)
        self._service.runtime.reject(f"{self._service.prefix}/#", CALLER, Rejected(Code.LOST, why))

    def _report(self, topic: str, why: Rejected) -> None:
        """Log a refusal, and list it with the rejected commands. Publishing it might be refused too."""
        second = int(monotonic())
        self._second, self._reports = second, self._reports + 1 if second == self._second else 1
        if self._reports <= REPORTS_A_SECOND:
            self._service.runtime.reject(topic, CALLER, why)
