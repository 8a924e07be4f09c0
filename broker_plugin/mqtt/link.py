"""One socket: it cuts what arrives into packets, batches what leaves, and notices silence."""

from __future__ import annotations

import asyncio
import logging
from abc import ABC, abstractmethod
from typing import cast

from . import wire
from .limits import CLOSING_SECONDS, UNREAD_REPLY_BYTES

log = logging.getLogger("mqttflow.broker")

BATCH_BYTES = 64 * 1024


class Flusher:
    """Gives each socket one write for all that was sent to it in one turn of the loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._links: list[Link] = []

    def add(self, link: Link) -> None:
        if not self._links:
            self._loop.call_soon(self._flush)
        self._links.append(link)

    def _flush(self) -> None:
        links, self._links = self._links, []
        for link in links:
            link.flush()


class Link(asyncio.Protocol, ABC):
    transport: asyncio.Transport

    def __init__(self, flusher: Flusher) -> None:
        self._loop = asyncio.get_running_loop()
        self._flusher = flusher
        self.max_packet_bytes = wire.MAX_CONNECT_BYTES
        self.writable = True
        self.listening = True
        self._partial = bytearray()
        self._needed = 2
        self._outgoing: list[bytes] = []
        self._outgoing_bytes = 0
        self._unread_bytes = 0
        self._holds = 0
        self._heard_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @abstractmethod
    def packet_received(self, first: int, body: bytes) -> None:
        """May raise `Violation`."""

    @abstractmethod
    def packet_too_large(self, first: int, size: int, beginning: bytes) -> None:
        """Must end the connection."""

    @abstractmethod
    def drop(self, reason: str) -> None:
        """End the connection because of something that the client did."""

    @property
    def missing_bytes(self) -> int:
        """How much can be read without passing the end of the next packet."""
        return max(1, self._needed - len(self._partial))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.writable = self.listening = False
        self.cancel_timer()

    def data_received(self, data: bytes) -> None:
        if not self.listening:
            return
        self._heard_at = self._loop.time()
        if self._partial:
            self._partial += data
            if len(self._partial) < self._needed:
                return
            data = bytes(self._partial)
            self._partial.clear()
        try:
            used = self._split(data)
        except wire.Violation as violation:
            self.drop(str(violation))
        else:
            if used < len(data) and self.listening:
                self._partial += memoryview(data)[used:]
            if used > BATCH_BYTES:  # uvloop would read on from this socket before it turned to any other.
                self.hold()
                self._loop.call_soon(self.release)

    def _split(self, data: bytes) -> int:
        at, end = 0, len(data)
        self._needed = 2
        while at + 1 < end and self.listening:
            size, start = data[at + 1], at + 2
            if size > 127:
                if (length := wire.read_length(data, at + 1)) is None:
                    break
                size, start = length
                if size > self.max_packet_bytes:
                    self.packet_too_large(data[at], size, data[start : start + wire.MAX_PUBLISH_HEAD_BYTES])
                    break
            stop = start + size
            if stop > end:
                self._needed = stop - at
                break
            self.packet_received(data[at], data[start:stop])
            at = stop
        return at

    def hold(self) -> None:
        """Stop reading until `release`, so that TCP slows the client down."""
        self._holds += 1
        if self._holds == 1 and not self.transport.is_closing():
            self.transport.pause_reading()

    def release(self) -> None:
        self._holds -= 1
        if not self._holds and not self.transport.is_closing():
            self._heard_at = self._loop.time()
            self.transport.resume_reading()

    def send(self, packet: bytes) -> None:
        if not self._outgoing:
            self._flusher.add(self)
        self._outgoing.append(packet)
        self._outgoing_bytes += len(packet)
        if self._outgoing_bytes > BATCH_BYTES:  # The transport must get the chance to say that it is full.
            self.flush()

    def flush(self) -> None:
        data = b"".join(self._outgoing)
        self._outgoing.clear()
        self._outgoing_bytes = 0
        if self.transport.is_closing():
            self.writable = False
        elif self.writable or self._unread_bytes < UNREAD_REPLY_BYTES:
            self._unread_bytes = 0 if self.writable else self._unread_bytes + len(data)
            self.transport.write(data)
        else:
            self.drop("it keeps sending, but does not read the replies")
            self.transport.abort()

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.writable = not self.transport.is_closing()

    def close(self) -> None:
        """Send what is left, and close. A client that does not read cannot keep the socket open."""
        self.flush()
        self.writable = self.listening = False
        if not self.transport.is_closing():
            self.cancel_timer()
            self._timer = self._loop.call_later(CLOSING_SECONDS, self.transport.abort)
            self.transport.close()

    def set_deadline(self, seconds: float, reason: str) -> None:
        self.cancel_timer()
        self._timer = self._loop.call_later(seconds, self.drop, reason)

    def watch_silence(self, seconds: float) -> None:
        """Drop the client once nothing has come for so long. Time in which we did not read does not count."""
        silent = 0 if self._holds else self._loop.time() - self._heard_at
        if silent >= seconds:
            self.drop(f"it was silent for {seconds:g} s, which is past its keep-alive")
        else:
            self._timer = self._loop.call_later(seconds - silent, self.watch_silence, seconds)

    def cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
