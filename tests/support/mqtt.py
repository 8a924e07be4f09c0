"""A small MQTT 3.1.1 client that hides nothing, and shares no code with the broker that it tests."""

import asyncio
import itertools
import json
import socket
import struct
import uuid
from dataclasses import dataclass

CONNACK, PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP, SUBACK, UNSUBACK, PINGRESP = 2, 3, 4, 5, 6, 7, 9, 11, 13
DISCONNECT = b"\xe0\x00"
PATIENCE_SECONDS = 15


@dataclass
class Message:
    topic: str
    payload: bytes
    qos: int
    retain: bool
    dup: bool
    packet_id: int | None

    @property
    def json(self):
        return json.loads(self.payload)


class Refused(Exception):
    """CONNACK said no; the argument is its return code."""


def field(value):
    raw = value.encode() if isinstance(value, str) else value
    return struct.pack(">H", len(raw)) + raw


def packet(first, body):
    head, size = bytearray([first]), len(body)
    while size > 127:
        size, digit = divmod(size, 128)
        head.append(digit | 128)
    return bytes([*head, size]) + body


def connect_packet(client_id=None, *, clean=True, keep_alive=0, will=None, login=None):
    """`will` is (topic, payload) or (topic, payload, retain), at QoS 1. `login` is (user, password)."""
    flags = clean << 1 | (0xC0 if login else 0) | (0x0C | any(will[2:]) << 5 if will else 0)
    fields = [uuid.uuid4().hex[:20] if client_id is None else client_id, *(will or ())[:2], *(login or ())]
    return packet(0x10, field("MQTT") + struct.pack(">BBH", 4, flags, keep_alive) + b"".join(map(field, fields)))


def publish_packet(topic, payload=b"", *, qos=1, retain=False, dup=False, packet_id=1):
    """Bytes and text go as they are, and any other payload as JSON."""
    if not isinstance(payload, bytes):
        payload = (payload if isinstance(payload, str) else json.dumps(payload)).encode()
    body = field(topic) + (struct.pack(">H", packet_id) if qos else b"") + payload
    return packet(0x30 | dup << 3 | qos << 1 | retain, body)


def ack_packet(kind, packet_id):
    return struct.pack(">BBH", kind << 4 | (2 if kind == PUBREL else 0), 2, packet_id)


class Client(asyncio.Protocol):
    """`async with await Client.connect(port) as client`, or close it yourself."""

    def __init__(self, acknowledge=True):
        self.acknowledge = acknowledge
        self.session_present = False
        self.messages = asyncio.Queue()
        self.replies = []  # (type, packet id) of every packet but PUBLISH, in order of arrival.
        self.closed = asyncio.Event()
        self._ids = itertools.cycle(range(1, 65536))
        self._expected = {}
        self._buffer = bytearray()

    @classmethod
    async def open(cls, port, *, acknowledge=True, tls=None, receive_buffer=None):
        """A socket on which nothing has been sent."""
        loop = asyncio.get_running_loop()
        _, client = await loop.create_connection(lambda: cls(acknowledge), "127.0.0.1", port, ssl=tls)
        if receive_buffer:
            client.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        return client

    @classmethod
    async def connect(cls, port, client_id=None, *, acknowledge=True, tls=None, receive_buffer=None, **options):
        """`options` are those of `connect_packet`."""
        client = await cls.open(port, acknowledge=acknowledge, tls=tls, receive_buffer=receive_buffer)
        present, code = await client.ask(connect_packet(client_id, **options), CONNACK)
        if code:
            client.abort()
            raise Refused(code)
        client.session_present = bool(present)
        return client

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.disconnect()

    def send(self, data):
        if not self.transport.is_closing():
            self.transport.write(data)

    def expect(self, kind, packet_id=None):
        """A future of that packet's body. It fails with ConnectionError if the connection ends first."""
        reply = self._expected[kind, packet_id] = asyncio.get_running_loop().create_future()
        if self.closed.is_set():
            self.connection_lost(None)
        return reply

    async def ask(self, data, kind, packet_id=None):
        reply = self.expect(kind, packet_id)
        self.send(data)
        return await asyncio.wait_for(reply, PATIENCE_SECONDS)

    def publish(self, topic, payload=b"", *, qos=1, retain=False):
        """Sends at once. Await the result for the PUBACK or PUBCOMP; at QoS 0 there is none."""
        packet_id = next(self._ids)
        self.send(publish_packet(topic, payload, qos=qos, retain=retain, packet_id=packet_id))
        return self.expect(PUBACK if qos == 1 else PUBCOMP, packet_id) if qos else None

    async def subscribe(self, topic_filter, qos=1):
        """The granted QoS, or 128."""
        packet_id = next(self._ids)
        body = struct.pack(">H", packet_id) + field(topic_filter) + bytes([qos])
        return (await self.ask(packet(0x82, body), SUBACK, packet_id))[2]

    async def unsubscribe(self, topic_filter):
        packet_id = next(self._ids)
        await self.ask(packet(0xA2, struct.pack(">H", packet_id) + field(topic_filter)), UNSUBACK, packet_id)

    async def ping(self):
        await self.ask(b"\xc0\x00", PINGRESP)

    async def receive(self, where=lambda message: True):
        """The next message that satisfies `where`. Those before it are passed over."""
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not where(message := await self.messages.get()):
                pass
        return message

    async def receive_many(self, count):
        async with asyncio.timeout(PATIENCE_SECONDS):
            return [await self.messages.get() for _ in range(count)]

    async def wait_closed(self):
        await asyncio.wait_for(self.closed.wait(), PATIENCE_SECONDS)

    async def disconnect(self):
        """Leave politely, and wait until the broker has closed its side."""
        self.send(DISCONNECT)
        self.transport.resume_reading()
        await self.wait_closed()

    def abort(self):
        """Vanish, as a device that loses power."""
        self.transport.abort()

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, exc):
        self.closed.set()
        for reply in self._expected.values():
            if not reply.done():
                reply.set_exception(ConnectionError("the connection ended before the reply"))
                reply.exception()

    def data_received(self, data):
        self._buffer += data
        at = 0
        while (body := self._body_at(at)) is not None:
            self._handle(self._buffer[at], bytes(self._buffer[body]))
            at = body.stop
        del self._buffer[:at]

    def _body_at(self, at):
        size = 0
        for place, byte in enumerate(self._buffer[at + 1 : at + 5]):
            size += byte % 128 * 128**place
            if byte < 128:
                start = at + place + 2
                return slice(start, start + size) if start + size <= len(self._buffer) else None
        return None

    def _handle(self, first, body):
        kind = first >> 4
        if kind == PUBLISH:
            qos, end = first >> 1 & 3, 2 + int.from_bytes(body[:2])
            packet_id = int.from_bytes(body[end : end + 2]) if qos else None
            payload = body[end + 2 :] if qos else body[end:]
            message = Message(body[2:end].decode(), payload, qos, bool(first & 1), bool(first & 8), packet_id)
            self.messages.put_nowait(message)
            if qos and self.acknowledge:
                self.send(ack_packet(PUBACK if qos == 1 else PUBREC, packet_id))
            return
        packet_id = None if kind in (CONNACK, PINGRESP) else int.from_bytes(body[:2])
        self.replies.append((kind, packet_id))
        if kind in (PUBREC, PUBREL) and self.acknowledge:
            self.send(ack_packet(kind + 1, packet_id))
        if (reply := self._expected.pop((kind, packet_id), None)) is not None and not reply.done():
            reply.set_result(body)
