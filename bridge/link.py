"""One connection to the broker: the window of what we publish, and the acknowledgements that we owe."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from zlib import crc32

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.subscribeoptions import SubscribeOptions

from ..runtime.errors import Code, Rejected
from ..topics.framing import PUBACK, PUBCOMP, PUBLISH, PUBREC, PUBREL, REFUSED, write_publish
from . import packets
from .client import Client, new_properties
from .options import BridgeOptions
from .packets import Incoming

logger = logging.getLogger("mqttflow.bridge")

Done = Callable[[], object]

WINDOW = 1024
WINDOW_311 = 128  # That version does not tell the broker's limit.
LARGEST_PACKET_BYTES = 2**28
NOT_AUTHORIZED, TOO_LARGE = 0x87, 0x95

# QoS 2 has one packet id to itself. A crash may leave it half done at the broker, so each connection releases it.
EXACTLY_ONCE_ID = 1
_RELEASE = bytes((PUBREL, 2, 0, EXACTLY_ONCE_ID))
_ACK = bytes((PUBACK, 2))


def subscription_id(topic_filter: str) -> int:
    """The same after a restart, as the session's subscriptions outlive the process."""
    return crc32(topic_filter.encode()) % (2**28 - 1) + 1


class Link:
    """Senders do not push. They call `wake`, and as one of `senders` are asked to publish while there is `room`."""

    def __init__(
        self, options: BridgeOptions, client_id: str, will: str | None, report: Callable[[str, Rejected], None]
    ) -> None:
        self.client = Client(options, client_id, will, self)
        self.is_v5 = options.protocol == "5"
        self.has_ids = False  # Whether a message says which subscriptions it came by.
        self.can_retain = True
        self.max_packet_bytes = LARGEST_PACKET_BYTES
        self.room = 0
        self.senders: list[Callable[[], object]] = []
        self.on_message: Callable[[Incoming], None] = self.acknowledge
        self.held_bytes = 0
        self._report = report
        self._loop = asyncio.get_running_loop()
        self._open = self._flushing = False
        self._max_qos = 2
        self._last_id = EXACTLY_ONCE_ID
        self._writes: list[bytes] = []
        self._unconfirmed: dict[int, tuple[str, Done | None]] = {}
        self._asked: dict[int, Callable[[bool], object]] = {}
        # For each message that awaits its commit: its size, and its acknowledgement with those that must follow it.
        self._held: deque[tuple[int, list[bytes]]] = deque()

    @property
    def idle(self) -> bool:
        return not (self._unconfirmed or self._held)

    @property
    def amid_exactly_once(self) -> bool:
        return EXACTLY_ONCE_ID in self._unconfirmed

    def close(self) -> None:
        self._open, self.room = False, 0

    async def until(self, condition: Callable[[], bool]) -> None:
        """The condition is looked at whenever the link has been woken."""
        met = asyncio.Event()
        self.senders.append(lambda: met.set() if condition() else None)
        self.wake()
        await met.wait()

    def wake(self) -> None:
        if not self._flushing:
            self._flushing = True
            self._loop.call_soon(self._flush)

    def publish(
        self, topic: str, payload: bytes, retain: bool, done: Done | None = None, qos: int = 1, properties: bytes = b""
    ) -> None:
        """For senders. `done` is called when the broker has taken or refused it, unless the connection ends first."""
        if qos > self._max_qos:
            qos = self._max_qos
        number = EXACTLY_ONCE_ID if qos == 2 else self.new_packet_id()
        packet_id = number.to_bytes(2) if qos else b""
        packet = write_publish(qos << 1 | retain, topic, packet_id, properties if self.is_v5 else None, payload)
        if len(packet) > self.max_packet_bytes:  # The broker would hang up, and again after each reconnect.
            self._refused(topic, TOO_LARGE)
        else:
            self._writes.append(packet)
            if qos:
                self._unconfirmed[number] = (topic, done)
                self.room -= 1
                return
        if done:
            self._loop.call_soon(done)

    def subscribe(
        self,
        topic_filter: str,
        done: Callable[[bool], object],
        *,
        retained: bool = False,
        own: bool = False,
        keep_flag: bool = False,
    ) -> None:
        """`done` is told whether it was granted. MQTT 3.1.1 always sends retained messages and our own."""
        if not self._open:
            return
        if self.is_v5:
            options = SubscribeOptions(1, not own, keep_flag and self.has_ids, 0 if retained else 2)
            number = {"SubscriptionIdentifier": subscription_id(topic_filter)} if self.has_ids else {}
            properties = new_properties(PacketTypes.SUBSCRIBE, **number)
            self._asked[self.client.subscribe(topic_filter, options=options, properties=properties)] = done
        else:
            self._asked[self.client.subscribe(topic_filter, qos=1)] = done

    def unsubscribe(self, topic_filter: str, done: Callable[[bool], object]) -> None:
        if self._open:
            self._asked[self.client.unsubscribe(topic_filter)] = done

    def peek(self, topics: list[str], subscribed: Callable[[bool], object]) -> None:
        """Have the broker replay what it retains on these. `subscribed` is told when that begins, and when it ends."""
        how = SubscribeOptions(1, noLocal=True) if self.is_v5 else 1
        self._asked[self.client.subscribe([(topic, how) for topic in topics])] = lambda _: subscribed(True)
        self._asked[self.client.unsubscribe(topics)] = lambda _: subscribed(False)

    def acknowledge(self, message: Incoming) -> None:
        """In its turn: MQTT wants acknowledgements in the order of arrival."""
        if message.packet_id:
            if self._held:
                self._held[-1][1].append(_ACK + message.packet_id)
            else:
                self._writes.append(_ACK + message.packet_id)
                self.wake()

    def hold(self, message: Incoming) -> Done:
        """What to call after the message's commit. The calls must come in order."""
        size = len(message.topic) + len(message.payload) + 512
        self.held_bytes += size
        self._held.append((size, [_ACK + message.packet_id] if message.packet_id else []))
        return self._committed

    # What the client calls.

    def connected(self, session_present: bool, properties: object) -> None:
        self._open = True
        self.room = min(getattr(properties, "ReceiveMaximum", WINDOW), WINDOW) if self.is_v5 else WINDOW_311
        self.has_ids = self.is_v5 and bool(getattr(properties, "SubscriptionIdentifierAvailable", True))
        self.can_retain = bool(getattr(properties, "RetainAvailable", True))
        self.max_packet_bytes = getattr(properties, "MaximumPacketSize", LARGEST_PACKET_BYTES)
        self._max_qos = getattr(properties, "MaximumQoS", 2)
        if session_present and self._max_qos == 2:
            self._unconfirmed[EXACTLY_ONCE_ID] = ("", None)
            self.room -= 1
            self._writes.append(_RELEASE)
        self.wake()

    def received(self, first: int, body: bytes) -> None:
        if first & 0xF0 == PUBLISH:
            self.on_message(packets.read_publish(first, body, self.is_v5))
            return
        refused = len(body) > 2 and body[2] >= REFUSED and first != PUBCOMP
        if first == PUBREC and not refused:
            self._writes.append(_RELEASE)
        elif sent := self._unconfirmed.pop(body[0] << 8 | body[1], None):
            self.room += 1
            if refused:
                self._refused(sent[0], body[2])
            if sent[1]:
                sent[1]()
        self.wake()

    def replied(self, packet_id: int, reasons: list[int]) -> None:
        if done := self._asked.pop(packet_id, None):
            done(all(reason < REFUSED for reason in reasons))
            self.wake()

    def new_packet_id(self) -> int:
        while True:
            number = self._last_id = self._last_id + 1 if self._last_id < 0xFFFF else EXACTLY_ONCE_ID + 1
            if number not in self._unconfirmed and number not in self._asked:
                return number

    def _committed(self) -> None:
        size, acknowledgements = self._held.popleft()
        self.held_bytes -= size
        self._writes += acknowledgements
        self.wake()

    def _flush(self) -> None:
        self._flushing = False
        if self._open:
            for send in self.senders:
                send()
            if writes := self._writes:
                self._writes = []
                self.client.write(b"".join(writes))

    def _refused(self, topic: str, reason: int) -> None:
        code = Code.TOO_LARGE if reason == TOO_LARGE else Code.FORBIDDEN
        why = {NOT_AUTHORIZED: "its ACL does not let the bridge publish here", TOO_LARGE: "it is over its size limit"}
        self._report(topic, Rejected(code, f"the broker refused a message: {why.get(reason, f'reason {reason:#x}')}"))
