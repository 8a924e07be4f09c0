"""What the bridge learns about the broker by sending messages to itself, under `<prefix>/$bridge/`."""

from __future__ import annotations

import asyncio
import secrets
from collections import deque

from .link import Done, Link, logger
from .packets import Incoming

RETRY_SECONDS = 1.0  # A broker whose queue for us is full drops the message.
TRIES = 5


class Loopback:
    def __init__(self, link: Link, prefix: str, client_id: str) -> None:
        self.stem = f"{prefix}/$bridge/"
        self.mark_topic = f"{self.stem}mark/{client_id}"
        self._topic = f"{self.stem}sync/{client_id}"
        self._link = link
        self._nonce = secrets.token_hex(4).encode()
        self._waiting: deque[tuple[int, Done]] = deque()
        self._sent = self._tries = self._heard = 0
        self._due = self._deaf = self._heard_twice = False
        self._timer: asyncio.TimerHandle | None = None
        self._mark: bytes | None = None

    async def open(self) -> None:
        self._deaf = not await self._subscribe(self._topic)
        await self._synced()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    async def sends_copies(self) -> bool:
        """Whether the broker sends a message once for each filter that matches, as MQTT allows."""
        await self._subscribe(f"{self._topic}/#")
        await self._synced()
        await self._synced()
        return self._heard_twice

    async def read_mark(self) -> bytes | None:
        await self._subscribe(self.mark_topic, retained=True)
        await self._synced()
        self._link.unsubscribe(self.mark_topic, lambda _: None)
        return self._mark

    def sync(self, done: Done) -> None:
        """Call `done` once all that the broker has for us at this moment has arrived."""
        if self._deaf:
            asyncio.get_running_loop().call_later(RETRY_SECONDS / 4, done)
            return
        self._waiting.append((self._sent + 1, done))
        self._due = True
        self._link.wake()

    def send(self) -> None:
        if self._due and self._link.room > 0:
            self._due, self._sent = False, self._sent + 1
            self._link.publish(self._topic, b"%b %d" % (self._nonce, self._sent), False)
            self._timer = self._timer or asyncio.get_running_loop().call_later(RETRY_SECONDS, self._retry)

    def receive(self, message: Incoming) -> None:
        nonce, _, number = message.payload.partition(b" ")
        if message.topic == self.mark_topic and message.retain:
            self._mark = message.payload
        elif message.topic == self._topic and nonce == self._nonce and number.isdigit() and len(number) < 20:
            self._heard_twice |= int(number) == self._heard
            self._heard, self._tries = int(number), 0
            self._release(self._heard)

    def _retry(self) -> None:
        self._timer, self._tries = None, self._tries + 1
        if not self._waiting:
            self._tries = 0
        elif self._tries < TRIES or self._link.held_bytes:  # Ours may lie behind those that await a commit.
            self._due = True
            self._link.wake()
        else:
            logger.warning("the bridge does not hear itself; let it publish and subscribe on %s#", self.stem)
            self._deaf = not self._heard
            self._release(self._sent + 1)

    def _release(self, number: int) -> None:
        while self._waiting and self._waiting[0][0] <= number:
            self._waiting.popleft()[1]()

    async def _synced(self) -> None:
        synced = asyncio.Event()
        self.sync(synced.set)
        await synced.wait()

    async def _subscribe(self, topic_filter: str, retained: bool = False) -> bool:
        replies: asyncio.Queue[bool] = asyncio.Queue()
        self._link.subscribe(topic_filter, replies.put_nowait, retained=retained, own=True)
        return await replies.get()
