"""Sends what runs publish, in order, and each after the subscriptions that were made before it."""

from __future__ import annotations

from collections import Counter, deque
from functools import partial

from ..packets.client import Incoming
from ..packets.message_properties import write_application_properties
from ..packets.properties import Property, write_property
from ..runtime import Runtime
from ..runtime.model.rows import Outgoing
from .link import BridgeLink, OnAcknowledged
from .loopback import Loopback
from .session import BridgeSession
from .subscriptions import BridgeSubscriptions, count_down


class Outbox:
    """MQTT 3.1.1 sends our own messages back. Runs have had those already, so they are recognised here and dropped."""

    def __init__(self, runtime: Runtime, session: BridgeSession, subscriptions: BridgeSubscriptions) -> None:
        self._runtime = runtime
        self._session = session
        self._subscriptions = subscriptions
        self._queue: deque[tuple[int, Outgoing | OnAcknowledged]] = deque()
        self._syncing: dict[OnAcknowledged, None] = {}  # The callbacks of `when_sent` whose marker is under way.
        self._sent: dict[int, Outgoing] = {}
        self._echoes: Counter[tuple[str, bytes]] = Counter()
        self._old_echoes: set[tuple[str, bytes]] = set()
        self._link: BridgeLink | None = None
        self._loopback: Loopback

    @property
    def idle(self) -> bool:
        return not (self._queue or self._sent)

    def add(self, outgoing: Outgoing) -> None:
        self._queue.append((self._subscriptions.asked, outgoing))
        if self._link:
            self._link.wake()

    def when_sent(self, done: OnAcknowledged) -> None:
        """Call `done` once the broker has all that was added so far, and what it sent until then has arrived."""
        self._queue.append((0, done))
        if self._link:
            self._link.wake()

    def expect_old_echoes(self) -> None:
        """An earlier connection may have sent any of these, and their echo waits in the session."""
        self._old_echoes = {(each.topic, each.payload) for _, each in self._queue if isinstance(each, Outgoing)}

    def open(self, link: BridgeLink, loopback: Loopback) -> None:
        """Call when the session's backlog has arrived, and all subscriptions stand."""
        self._link, self._loopback, self._old_echoes = link, loopback, set()
        link.wake()

    def close(self) -> None:
        self._queue.extendleft((0, done) for done in reversed(self._syncing))
        self._queue.extendleft((0, outgoing) for outgoing in reversed(self._sent.values()))
        self._syncing = {}
        self._link, self._sent, self._echoes = None, {}, Counter()

    def is_echo(self, message: Incoming) -> bool:
        if not (self._echoes or self._old_echoes):
            return False
        key = (message.topic, message.payload)
        if is_expected := key in self._echoes:
            count_down(self._echoes, key)
        return is_expected or key in self._old_echoes

    def send(self) -> None:
        link, queue = self._link, self._queue
        while link and queue and link.room > 0 and not link.amid_exactly_once:
            if queue[0][0] > self._subscriptions.answered:
                return
            if isinstance(each := queue.popleft()[1], Outgoing):
                self._send(link, each)
            else:
                self._syncing[each] = None
                self._loopback.sync(partial(self._synced, each))

    def _synced(self, done: OnAcknowledged) -> None:
        del self._syncing[done]
        done()

    def _send(self, link: BridgeLink, outgoing: Outgoing) -> None:
        properties, done = b"", partial(self._handed_over, link, outgoing)
        if outgoing.expires_at is not None:
            left = outgoing.expires_at - self._runtime.clock.steady()
            if left <= 0:
                self._runtime.handed_over(outgoing)
                return
            properties = write_property(Property.MESSAGE_EXPIRY, min(-(-left // 10**6), 0xFFFF_FFFF))
        if outgoing.properties:
            properties += write_application_properties(*outgoing.properties.sent)
        if not link.is_v5 and self._session.filters.match(outgoing.topic):
            self._echoes[outgoing.topic, outgoing.payload] += 1
            done = partial(self._loopback.sync, partial(self._echoed, link, outgoing))
        self._sent[outgoing.n] = outgoing
        link.publish(outgoing.topic, outgoing.payload, outgoing.retain, done, outgoing.qos, properties)

    def _echoed(self, link: BridgeLink, outgoing: Outgoing) -> None:
        """An echo that has not come by now never will, and must not swallow a device's equal message."""
        self._handed_over(link, outgoing)
        key = (outgoing.topic, outgoing.payload)
        if key in self._echoes and not any((each.topic, each.payload) == key for each in self._sent.values()):
            del self._echoes[key]

    def _handed_over(self, link: BridgeLink, outgoing: Outgoing) -> None:
        if link is self._link:
            del self._sent[outgoing.n]
            self._runtime.handed_over(outgoing)
