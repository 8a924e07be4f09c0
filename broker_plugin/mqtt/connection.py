"""One client, from its CONNECT to its will."""

from __future__ import annotations

import asyncio
import logging
import secrets
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from ...runtime.errors import Code, Rejected
from ...topics import framing
from ...topics.access import Credentials, Principal
from . import wire
from .limits import CLOSING_SECONDS, PENDING_BYTES, PENDING_MESSAGES
from .link import Link, log
from .publisher import Publisher
from .receipts import Receipts
from .session import Session
from .subscriber import Subscriber
from .wire import Refusal, Verdict, Violation

if TYPE_CHECKING:
    from .hub import Hub, Listener

Step = Callable[[], Awaitable[None] | None]


class Connection(Link):
    """Packets take effect in the order sent, also if the socket has closed since.

    Most are handled as they are read. A login and an ACL must be awaited, so such a packet, and all
    that follow it, join a backlog that one task works through.
    """

    # These are set at login, before any other packet is handled.
    _session: Session
    _publisher: Publisher
    _subscriber: Subscriber

    def __init__(self, hub: Hub, listener: Listener) -> None:
        super().__init__(hub.flusher)
        self._hub = hub
        self._listener = listener
        self._checked = hub.access.restricts_topics
        self._observed = hub.observer.sees_packets
        self._receipts = Receipts(self, hub.backlog)
        self._request: wire.Connect | None = None
        self._principal: Principal | None = None
        self._address: tuple[str, int] = ("", 0)
        self._backlog: deque[tuple[Step, int]] = deque()
        self._backlog_bytes = 0
        self._backlog_full = False
        self._worker: asyncio.Task[None] | None = None
        self._ending = False

    def __str__(self) -> str:
        who = f"client {self._request.client_id[:200]!r}" if self._request else "a client"
        return f"{who} at {self._address[0]}:{self._address[1]}"

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._address = (transport.get_extra_info("peername") or self._address)[:2]
        self._hub.connections.add(self)
        self._listener.connections += 1
        seconds = self._hub.limits.connect_timeout
        self.set_deadline(seconds, f"it sent no CONNECT within {seconds:g} s")
        if self._hub.stopping:
            self.close()
        elif 0 < self._listener.max_connections < self._listener.connections:
            self.drop(f"the listener is at its max_connections of {self._listener.max_connections}")

    def eof_received(self) -> bool:
        """A client that has only finished sending still gets its acknowledgements, which TLS cannot carry."""
        self.end()
        return self.transport.get_extra_info("ssl_object") is None

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._listener.connections -= 1
        self._hub.forget(self)
        self.end()

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._principal is not None:  # Not at once: transports call this in the middle of a write.
            self._loop.call_soon(self._session.resume)

    def flush(self) -> None:
        if self._observed:
            for packet in self._outgoing:
                self._hub.observer.packet_sent(self._principal, packet)
        super().flush()

    def packet_received(self, first: int, body: bytes) -> None:
        if self._observed:
            self._hub.observer.packet_received(self._principal, wire.header(first, len(body)) + body)
        if self._principal is not None:
            if first >> 4 == 3 and self._worker is None and not self._checked:
                self._publisher.publish(wire.parse_publish(first, body), True)
            elif first in (framing.PUBACK, framing.PUBCOMP):
                self._session.acknowledged(body)
            elif first == wire.PINGREQ:
                self.send(wire.PINGRESP)
            else:
                self._in_order(first, body)
        elif self._request is not None:
            self._in_order(first, body)
        elif first == wire.CONNECT:
            self._connect(body)
        else:
            raise Violation("its first packet is not a CONNECT; is it using TLS or WebSocket on a plain port?")

    def packet_too_large(self, first: int, size: int, beginning: bytes) -> None:
        if self._request is None:
            raise Violation(f"its first packet has {size:,} bytes, which is more than any CONNECT")
        reason = self._hub.too_large(size)
        with suppress(Violation):  # The topic may not have arrived, and nothing more is read.
            if first >> 4 == 3 and self._hub.service.owns(topic := wire.parse_publish(first, beginning)[0]):
                self._later(lambda: self._publisher.refuse(topic, Rejected(Code.TOO_LARGE, reason)))
        raise Violation(reason)

    def drop(self, reason: str, level: int = logging.WARNING) -> None:
        if not self._ending:
            log.log(level, "Disconnecting %s: %s", self, reason)
        self.end()

    def end(self) -> None:
        """Read no more, finish what was read, and then publish the will, unless DISCONNECT withdrew it."""
        if self._ending:
            return
        self._ending, self.listening = True, False
        self.cancel_timer()
        if self._principal is None and not self._backlog:  # Nothing would come of a login that is under way.
            self.abandon()
            self.close()
        else:
            self._later(self._finish)

    def abandon(self) -> None:
        """Read no more, and drop the backlog and the will. None of it has been acknowledged."""
        self._ending, self.listening = True, False
        self._backlog.clear()
        if self._worker is not None:
            self._worker.cancel()

    def _connect(self, body: bytes) -> None:
        try:
            request = self._request = wire.parse_connect(body)
        except Refusal as refusal:
            self.send(wire.connack(refusal.verdict))
            raise
        request.client_id = request.client_id or f"auto-{secrets.token_hex(8)}"
        self.cancel_timer()
        self.max_packet_bytes = self._hub.max_message_bytes + wire.MAX_PUBLISH_HEAD_BYTES
        self._later(partial(self._log_in, request))

    async def _log_in(self, request: wire.Connect) -> None:
        hub = self._hub
        credentials = Credentials(
            user=request.user,
            password=request.password,
            client_id=request.client_id,
            address=self._address[0],
            port=self._address[1],
            tls=self.transport.get_extra_info("ssl_object"),
        )
        if (principal := await hub.access.login(credentials)) is None:
            self.send(wire.connack(Verdict.NOT_AUTHORIZED))
            if request.user is not None:
                raise Violation(f"the login {request.user[:200]!r} failed")
            raise Violation("it gave no login" + (", and no certificate that was accepted" if credentials.tls else ""))

        # The older connection ends first [3.1.4-2], so that its will cannot follow this one's greeting.
        key = (principal.username, request.client_id)
        while (known := hub.sessions.by_key.get(key)) and (older := known.connection):
            older.drop("it has connected again", logging.INFO)
            if older._worker is not None:
                await asyncio.wait([older._worker])

        if not request.clean and not hub.sessions.has_room_for(key):
            self.send(wire.connack(Verdict.UNAVAILABLE))
            raise Violation("the broker is at max_sessions; raise that, or set session_expiry_interval")

        self._session, resumed = hub.sessions.open(*key, clean=request.clean)
        self._principal = principal
        self._publisher = Publisher(hub, self._session, self._receipts, request.will)
        self._subscriber = Subscriber(hub, self._session, principal, self._receipts)
        self.send(wire.connack(Verdict.ACCEPTED, resumed=resumed))
        hub.observer.connected(principal, request, resumed=resumed)
        self._session.attach(self, principal)
        if request.keep_alive and not self._ending:
            self._heard_at = self._loop.time()
            self.watch_silence(request.keep_alive * 1.5)  # [3.1.2-24]

    def _in_order(self, first: int, body: bytes) -> None:
        if self._worker is None and not self._checked and first != wire.SUBSCRIBE:
            self._handle(first, body)
        else:
            self._later(partial(self._handle, first, body), len(body))

    def _handle(self, first: int, body: bytes) -> Awaitable[None] | None:
        match first:
            case _ if first >> 4 == 3:
                return self._publish(wire.parse_publish(first, body))
            case wire.SUBSCRIBE:
                return self._subscriber.subscribe(*wire.parse_subscribe(body))
            case wire.UNSUBSCRIBE:
                self._subscriber.unsubscribe(*wire.parse_unsubscribe(body))
            case framing.PUBACK | framing.PUBCOMP:
                self._session.acknowledged(body)
            case framing.PUBREC:
                self._session.taken(body)
            case framing.PUBREL if len(body) == 2:
                self._publisher.release(body)
            case wire.PINGREQ:
                self.send(wire.PINGRESP)
            case wire.DISCONNECT if self._request is not None:
                self._request.will = None
                self._cut_short()
            case _:
                raise Violation(f"it sent an unexpected packet that starts with 0x{first:02x}")
        return None

    async def _publish(self, message: tuple[str, bytes, int, bool, bytes]) -> None:
        assert self._principal is not None
        self._publisher.publish(message, await self._hub.access.may_publish(self._principal, message[0]))

    def _cut_short(self) -> None:
        """End now: what the client sent after this point is ignored."""
        self._backlog.clear()
        self._ending = False
        self.end()

    async def _finish(self) -> None:
        assert self._principal is not None and self._request is not None
        try:
            if will := self._request.will:
                self._publisher.presence_topic = None
                await self._publish((will.topic, will.payload, will.qos, will.retain, b""))
        except Violation as violation:
            log.warning("Dropped the will of %s: %s", self, violation)
        finally:
            self._hub.observer.disconnected(self._principal)
            self._hub.sessions.leave(self._session)
            # Clients that give up on a failing disk and try again must not use up the sockets.
            if not self.transport.is_closing():
                self._timer = self._loop.call_later(CLOSING_SECONDS, self.close)
            self._receipts.when_settled(self.close)

    def _later(self, step: Step, size: int = 0) -> None:
        if self._worker is None:
            self._worker = asyncio.Task(self._work(step))
            return
        self._backlog.append((step, size))
        self._backlog_bytes += size
        if (len(self._backlog) > PENDING_MESSAGES or self._backlog_bytes > PENDING_BYTES) and not self._backlog_full:
            self._backlog_full = True
            self.hold()

    async def _work(self, step: Step) -> None:
        while True:
            try:
                if (waiting := step()) is not None:
                    await waiting
            except Exception as error:
                fault = not isinstance(error, Violation)
                log.warning("Disconnecting %s: %s", self, repr(error) if fault else error, exc_info=fault)
                if step != self._finish:
                    self._cut_short()
            if not self._backlog:
                break
            step, _ = self._backlog.popleft()
        self._worker, self._backlog_bytes = None, 0
        if self._backlog_full:
            self._backlog_full = False
            self.release()
