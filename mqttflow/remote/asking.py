"""Sends a command until the engine answers it, and one that gets a reply until that comes."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import msgspec
from blake3 import blake3

from ..interface import Unavailable
from ..runtime.errors import Code, HandlerFailed, Rejected
from ..runtime.model.requests import rejection_in
from ..topics.events import AcceptedEvent, RejectedEvent, ReplyEvent
from .link import ClientLink, Watch
from .wire import Endpoint, is_forbidden

IN_FLIGHT = 256  # Well below the 1,000 messages after which Mosquitto drops.
FIRST_PATIENCE_SECONDS, LONGEST_PATIENCE_SECONDS = 2.0, 60.0

AcceptedOrRejected = AcceptedEvent | RejectedEvent

_DECODERS: dict[str, Callable[[bytes], AcceptedOrRejected]] = {
    "accepted": msgspec.json.Decoder(AcceptedEvent).decode,
    "rejected": msgspec.json.Decoder(RejectedEvent).decode,
}
_read_reply = msgspec.json.Decoder(ReplyEvent).decode
# An accepted command cannot get these codes, so they answer an earlier command with the same key.
_EARLIER = {Code.BAD_PAYLOAD, Code.INVALID_INPUT, Code.UNKNOWN_RUN}


class _Question(Watch):
    def __init__(self, link: ClientLink, subtopic: str, payload: bytes) -> None:
        level = subtopic.partition("/")[0]
        super().__init__(link, f"{link.stem}{level}/accepted", f"{link.stem}{level}/rejected", retained=False)
        self.topic = link.stem + subtopic
        self.payload = payload
        self.sent_in: int | None = None  # The link's `changes` when it was last sent.
        self.answer: AcceptedOrRejected | None = None

    def is_over(self) -> bool:
        return self.answer is not None or self.sent_in != self.link.changes


class Asker:
    def __init__(self, endpoint: Endpoint, identifier: str, prefix: str, timeout: float) -> None:
        self.link = ClientLink(endpoint, identifier, prefix, timeout, self._answered)
        self._room = asyncio.Semaphore(IN_FLIGHT)
        self._open: dict[str, list[_Question]] = {}
        self._may_drop_silently = True
        self._diagnosing = asyncio.Lock()

    async def ask(self, subtopic: str, payload: bytes = b"", *, repeat: bool = True) -> AcceptedEvent:
        link, began = self.link, self.link.loop.time()
        question = _Question(link, subtopic, payload)
        async with self._room:
            # Waiting for room counts against the timeout only as far as the engine was away.
            deadline = link.deadline() if link.online else max(began, link.changed_at) + link.timeout
            rivals = self._open.setdefault(question.topic, [])
            rivals.append(question)
            try:
                with question:
                    await self._until_answered(question, deadline, repeat)
            except Unavailable as error:
                fate = "was not sent" if question.sent_in is None else "may or may not have taken effect"
                raise Unavailable(f"{error}; {question.topic} {fate}") from None
            finally:
                rivals.remove(question)
                if not rivals:
                    del self._open[question.topic]
        if isinstance(question.answer, RejectedEvent):
            raise Rejected(question.answer.code, question.answer.message)
        assert question.answer is not None
        return question.answer

    async def request(
        self, subtopic: str, reply_subtopic: str, payload: bytes, earlier: Collection[Code] = _EARLIER
    ) -> Any:
        """A reply is not retained, so the command is repeated now and then, and after each new connection."""
        link, patience = self.link, FIRST_PATIENCE_SECONDS
        with Watch(link, link.stem + reply_subtopic, retained=False) as watch:
            while (reply := _reply_in(watch, earlier)) is None:
                await watch.ready(link.deadline())
                changes = link.changes
                await self.ask(subtopic, payload)
                deadline = link.loop.time() + patience
                await watch.until(lambda: _reply_in(watch, earlier) or link.changes != changes, deadline)  # noqa: B023
                patience = min(2 * patience, LONGEST_PATIENCE_SECONDS)
        if error := reply.error:
            raise rejection_in(error.type, error.message) or HandlerFailed(error.type, error.message)
        return reply.result

    async def _until_answered(self, question: _Question, deadline: float, repeat: bool) -> None:
        link = self.link
        patience = min(FIRST_PATIENCE_SECONDS, link.timeout / 2) if repeat else link.timeout
        while question.answer is None:
            await question.ready(deadline)
            if question.sent_in is not None and not repeat:
                raise Unavailable("no answer came, and this command is not safe to repeat")
            if question.sent_in is not None and link.loop.time() >= deadline - 0.01:
                raise Unavailable(
                    f"the engine is online, but gave no answer within {link.timeout:g} s; it may be unable to "
                    f"write to its store, or this login may not read {question.filters[0]}"
                )
            first, question.sent_in = question.sent_in is None, link.changes
            link.publish(question.topic, question.payload)
            if not await question.until(question.is_over, min(deadline, link.loop.time() + patience)):
                if first and repeat:
                    await self._diagnose(question, deadline)
                patience *= 2

    async def _diagnose(self, question: _Question, deadline: float) -> None:
        link = self.link
        async with self._diagnosing:
            seconds = min(FIRST_PATIENCE_SECONDS, deadline - link.loop.time())
            if not self._may_drop_silently or seconds <= 0 or question.is_over():
                return
            if await is_forbidden(link.endpoint, f"{link.identifier}5", question.topic, question.payload, seconds):
                raise Rejected(Code.FORBIDDEN, f"this login may not publish to {question.topic}")

    def _answered(self, kind: str, payload: bytes) -> None:
        with suppress(msgspec.DecodeError):  # On another broker, anyone may be able to publish here.
            answer = _DECODERS[kind](payload)
            if answer.client_id is not None:  # Only the plugin knows it, and the plugin answers what it forbids.
                if answer.client_id != self.link.identifier:
                    return
                self._may_drop_silently = False
            for question in self._open.get(answer.topic, ()):
                if question.sent_in is not None and question.answer is None and _fits(answer, question.payload):
                    question.answer = answer
                    question.wake()
                    return


def _fits(answer: AcceptedOrRejected, payload: bytes) -> bool:
    """Two commands on one topic can differ in their payloads, and so in their answers."""
    return answer.payload_hash in (None, blake3(payload).hexdigest(8))


def _reply_in(watch: Watch, earlier: Collection[Code]) -> ReplyEvent | None:
    for message in watch.messages:
        with suppress(msgspec.DecodeError):  # On another broker, anyone may be able to publish here.
            reply = _read_reply(message.payload)
            if not message.retain and not (reply.error and reply.error.type in earlier):
                return reply
    return None
