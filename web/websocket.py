"""`/ws`: the engine's topics as JSON frames."""

import asyncio
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Literal

import msgspec
from msgspec import Raw
from starlette.types import Receive, Send

from ..runtime.errors import Code, Rejected, StoreError
from ..runtime.model.filters import FilterTree, is_filter, is_topic
from ..runtime.model.messages import Accepted, Start
from ..runtime.model.names import has_control
from ..runtime.model.records import Caller
from ..runtime.model.tags import checked
from ..topics.access import forbidden
from ..topics.events import Part, to_json
from ..topics.grammar import is_engines, parse_command, select
from ..topics.operating import Requester
from ..topics.retained import RetainedReader
from .payloads import WithValue, may_be_quoted, unquote
from .problems import HttpError
from .rights import Rights
from .site import Site

BACKLOG_BYTES = 8 * 2**20  # Unread live messages past which the socket is closed.
FRAME_BYTES = 256  # What a waiting frame costs beside its text.
UNCOMMITTED_BYTES = 2**20  # Uncommitted commands past which the socket is not read.
MOST_FILTERS = 1000
LONGEST_TOPIC = 2000
POLICY_VIOLATION, TRY_AGAIN_LATER = 1008, 1013

FrameRef = int | str | None


class Frame(msgspec.Struct, forbid_unknown_fields=True):
    op: Literal["publish", "subscribe", "unsubscribe"]
    topic: str
    ref: FrameRef = None
    payload: Raw = Raw()
    text: str | None = None
    base64: bytes | None = None
    tags: dict[str, str] = {}  # Of a start.


class Ack(Part, tag="ack", tag_field="op", omit_defaults=True):
    ref: FrameRef
    id: str | None = None
    duplicate: bool | None = None


class Refusal(Part, tag="error", tag_field="op"):
    ref: FrameRef
    code: Code
    message: str


class MessageFrame(Part, tag="message", tag_field="op"):
    topic: str
    payload: Raw | str | None
    retained: bool


_read_frame = msgspec.json.Decoder(Frame).decode


class Socket:
    def __init__(self, site: Site, rights: Rights, receive: Receive, send: Send) -> None:
        self._site = site
        self._rights = rights
        self._receive = receive
        self._send = send
        self._caller = Caller(None, rights.user, "ws")
        self._feed = site.service.feed(self._deliver, self._deliver_chunk, all_replies=True)
        self._requester = Requester(rights, lambda topic, payload: self._deliver(topic, payload, False))
        self._filters: FilterTree[bool] = FilterTree()
        self._outbox: deque[tuple[str | None, bytes, int]] = deque()  # A topic to ask the ACL about, a frame, its cost.
        self._backlog = self._uncommitted = 0
        self._retained = RetainedReader()
        self._queued, self._drained, self._committed, self._overflowed = (asyncio.Event() for _ in range(4))

    async def serve(self) -> None:
        streams = self._site.figures.streams
        work = (self._read(), self._write(), self._overflowed.wait(), self._follow_rights())
        tasks = [asyncio.create_task(each) for each in work]
        streams["ws"] += 1
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            streams["ws"] -= 1
            self._feed.close()
            self._outbox.clear()
            for task in tasks:
                task.cancel()
        with suppress(OSError):  # ASGI's word for a peer that has gone.
            try:
                for task in done:
                    task.result()
            except StoreError:
                await self._close("the store cannot be read just now")
            except HttpError as error:
                await self._close(error.message, POLICY_VIOLATION)
            else:
                if tasks[0] not in done:
                    await self._close("you read too slowly; subscribe again")

    async def _close(self, reason: str, code: int = TRY_AGAIN_LATER) -> None:
        await self._send({"type": "websocket.close", "code": code, "reason": reason})

    async def _follow_rights(self) -> None:
        async for _ in self._rights.changes():
            self._rights.require_login()
            for topic_filter in list(self._filters.values):
                if not await self._rights.may_subscribe(topic_filter):
                    self._unsubscribe(topic_filter)
                    refusal = forbidden(self._rights.user, "subscribe to", topic_filter)
                    self._queue(None, Refusal(None, refusal.code, refusal.message))

    async def _read(self) -> None:
        while (received := await self._receive())["type"] == "websocket.receive":
            ref = None
            try:
                frame = _parse(received.get("text") or received.get("bytes") or b"")
                ref = frame.ref
                await self._act(frame)
            except Rejected as rejected:
                self._queue(None, Refusal(ref, rejected.code, rejected.message))
            await self._until_committed(UNCOMMITTED_BYTES)

    async def _until_committed(self, all_but_bytes: int) -> None:
        while self._uncommitted > all_but_bytes:
            self._committed.clear()
            await self._committed.wait()

    async def _act(self, frame: Frame) -> None:
        if len(frame.topic) > LONGEST_TOPIC or has_control(frame.topic):
            raise Rejected(Code.BAD_TOPIC, f"a topic has {LONGEST_TOPIC} characters at most, and no control characters")
        if frame.op == "publish":
            return await self._publish(frame)
        if frame.op == "subscribe":
            await self._subscribe(frame.topic)
        else:
            self._unsubscribe(frame.topic)
        return self._queue(None, Ack(frame.ref))

    def _unsubscribe(self, topic_filter: str) -> None:
        if self._filters.get(topic_filter):
            self._filters.remove(topic_filter)
            self._feed.unwatch(topic_filter)

    async def _publish(self, frame: Frame) -> None:
        """Commands take effect in the order sent, and many share a commit."""
        site, topic = self._site, frame.topic
        if not (is_topic(topic) and site.service.owns(topic)):
            raise Rejected(Code.BAD_TOPIC, f"publish on a topic under {site.prefix}/, without wildcards")
        levels = topic.removeprefix(f"{site.prefix}/").split("/")
        if is_engines(levels):
            raise Rejected(Code.FORBIDDEN, "only the engine publishes on this topic")
        await self._rights.require_publish(topic)
        payload = frame.text.encode() if frame.text is not None else frame.base64 or bytes(frame.payload)
        if frame.payload:
            payload = await self._unquoted(topic, levels, payload)
        tags = [f"{name}:{value}" for name, value in checked(frame.tags).items()] if frame.tags else ()
        held = len(payload) + FRAME_BYTES
        self._uncommitted += held
        settle = partial(self._settle, frame.ref, held)
        site.service.command(
            topic, payload, self._caller, None, on_outcome=settle, tags=tags, requester=self._requester
        )

    async def _unquoted(self, topic: str, levels: list[str], payload: bytes) -> bytes:
        site = self._site
        try:
            command = parse_command(topic, levels, payload, self._caller, site.settings, str)
        except Rejected:
            return payload  # The service refuses it, and keeps the rejection.
        if not (isinstance(command, WithValue) and may_be_quoted(site, command)):
            return payload
        if not isinstance(command, Start):
            await self._until_committed(0)  # The frame before may have started its run.
        await unquote(site, command)
        return command.payload.data

    def _settle(self, ref: FrameRef, held: int, outcome: Accepted | Rejected, _hash: str | None) -> None:
        self._uncommitted -= held
        self._committed.set()
        if isinstance(outcome, Rejected):
            self._queue(None, Refusal(ref, outcome.code, outcome.message))
        else:
            self._queue(None, Ack(ref, outcome.id, outcome.duplicate))

    async def _subscribe(self, topic_filter: str) -> None:
        """The stored messages are read no faster than they are taken."""
        if not is_filter(topic_filter) or select(self._site.prefix, topic_filter) is None:
            example = f"{self._site.prefix}/+/events/state"
            raise Rejected(Code.BAD_TOPIC, f"that filter matches none of the engine's topics; try {example}")
        if not await self._rights.may_subscribe(topic_filter):
            raise forbidden(self._rights.user, "subscribe to", topic_filter)
        if not self._filters.get(topic_filter):
            if len(self._filters.values) >= MOST_FILTERS:
                raise Rejected(Code.TOO_LARGE, f"a socket can have {MOST_FILTERS} filters; use wildcards")
            self._filters.put(topic_filter, True)
            self._feed.watch(topic_filter)
        pages = self._site.service.retained(topic_filter)
        while (page := await self._retained.next_page(pages)) is not None:
            for topic, payload in page:
                self._queue(topic, self._message(topic, payload, retained=True), live=False)
            await (self._drained.wait() if self._outbox else asyncio.sleep(0))

    def _deliver(self, topic: str, payload: bytes, _retain: bool) -> None:
        if self._filters.match(topic):
            self._retained.supersede(topic)
            self._queue(topic, self._message(topic, payload, retained=False))

    def _deliver_chunk(self, topic: str, payload: bytes) -> None:
        """A slow reader misses chunks, and keeps its socket and room for events."""
        if self._backlog < BACKLOG_BYTES // 2:
            self._queue(topic, MessageFrame(topic, Raw(payload), False))

    def _message(self, topic: str, payload: bytes, *, retained: bool) -> MessageFrame:
        if topic == f"{self._site.prefix}/status":
            return MessageFrame(topic, payload.decode(), retained)
        return MessageFrame(topic, Raw(payload) if payload else None, retained)

    def _queue(self, topic: str | None, frame: Part, *, live: bool = True) -> None:
        if self._backlog > BACKLOG_BYTES:
            self._overflowed.set()
        if not self._overflowed.is_set():
            data = to_json(frame)
            cost = len(data) + FRAME_BYTES if live else 0
            self._backlog += cost
            self._outbox.append((topic, data, cost))
            self._drained.clear()
            self._queued.set()

    async def _write(self) -> None:
        while True:
            await self._queued.wait()
            while self._outbox:
                topic, data, cost = self._outbox.popleft()
                self._backlog -= cost
                if topic is None or await self._rights.may_receive(topic):
                    await self._send({"type": "websocket.send", "text": data.decode()})
            self._queued.clear()
            self._drained.set()


def _parse(data: str | bytes) -> Frame:
    try:
        frame = _read_frame(data)
    except (ValueError, RecursionError) as error:
        example = '{"op": "subscribe", "topic": "…"}'
        raise Rejected(Code.BAD_PAYLOAD, f"a frame is like {example}: {str(error)[:200]}") from None
    if bool(frame.payload) + (frame.text is not None) + (frame.base64 is not None) > 1:
        raise Rejected(Code.BAD_PAYLOAD, "give one of payload, text and base64")
    return frame
