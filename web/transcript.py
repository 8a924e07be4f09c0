"""A run's steps and turns: in pages, and as server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from urllib.parse import quote

from msgspec import Raw
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..runtime.errors import Rejected, StoreError, UsageError
from ..runtime.model.names import check_label, check_sent, escape
from ..runtime.model.records import Run, StepStatus
from ..runtime.values.json import from_stored
from ..topics.events import Event, Part, StepEvent, StreamEvent, TurnEvent, to_json, turn_of
from ..topics.grammar import Channel
from .call import API_HEADERS, PAGE_BYTES, HttpCall, answer, whole_number
from .problems import HttpCode, HttpError
from .runs import in_history, link_to, permitted_run, readable_run

HEARTBEAT_SECONDS = 15.0  # Proxies close a quiet stream, and only a write finds a reader that has vanished.
EVENT_STREAM = "text/event-stream"
MOST_RUNS_A_STREAM = 100


class StepPage(Part):
    steps: list[StepEvent]
    cursor: str | None


class TurnPage(Part):
    turns: list[TurnEvent]
    cursor: str | None


async def steps(call: HttpCall) -> StepPage:
    limit, after = call.limit, call.number("cursor") or 0
    run = await _run(call, "step/+/+")
    shown: list[StepEvent] = []
    size = read = 0
    async with aclosing(call.site.service.followers.timelines.events(run, {Channel.STEP}, after)) as stored:
        async for event in stored:
            if read == limit or size > PAGE_BYTES:
                return StepPage(shown, str(after))
            assert isinstance(event, StepEvent)
            after, read, size = event.seq, read + 1, size + len(event.output or b"")
            if await _may_see(call, event):
                _link_large_value(call, event)
                shown.append(event)
    return StepPage(shown, None)


async def output(call: HttpCall) -> Response:
    site, id, step, n = call.site, call.path["id"], call.query.get("step", ""), call.number("invocation") or 0
    check_sent(id, "the run's id")
    try:
        check_label(step, "the parameter step")
    except UsageError as error:
        raise HttpError(HttpCode.BAD_REQUEST, str(error)) from None
    run = await readable_run(call, f"step/{escape(step)}/{n}")
    checkpoint = await site.store.checkpoint(run.serial, (step, n))
    if checkpoint is None or checkpoint.status is not StepStatus.COMPLETED:
        raise HttpError(HttpCode.NOT_FOUND, f"run {id} has not completed invocation {n} of step {step!r}")
    return answer(checkpoint.output and Raw(from_stored(await site.store.value(checkpoint.output))))


async def turns(call: HttpCall) -> TurnPage:
    limit, after = call.limit, call.number("cursor") or 0
    run = await _run(call, "turn/+")
    earlier = [turn for turn in await call.site.store.turns(run.serial, after + 1, limit + 1) if turn.n < run.turn.n]
    found = [*earlier, run.turn] if run.turn.n > after else []
    shown = [event for turn in found[:limit] if await _may_see(call, event := turn_of(run, turn))]
    return TurnPage(shown, str(found[limit - 1].n) if len(found) > limit else None)


async def events(call: HttpCall) -> Response:
    last = call.headers.get(b"last-event-id")
    after = whole_number(last.decode("latin-1"), "Last-Event-ID") if last else call.number("after") or 0
    run = await _run(call, "#")
    if run.ended is not None and after == run.seq:
        return Response(status_code=204)
    return EventStream(call, [_frames(call, run, after)])


async def events_of_many(call: HttpCall) -> Response:
    """A browser has six connections to a server for all its tabs, so the dashboard's pages share this one."""
    parts = call.query.get("runs", "").split("/")
    if len(parts) % 2 or len(parts) > 2 * MOST_RUNS_A_STREAM:
        raise HttpError(
            HttpCode.BAD_REQUEST, f"runs is like <id>/<after>/<id>/<after>, with {MOST_RUNS_A_STREAM} at most"
        )
    wanted = [(id, whole_number(after, "after")) for id, after in zip(parts[::2], parts[1::2], strict=True)]
    sources = [_indexed_frames(replace(call, path={"id": id}), after, n) for n, (id, after) in enumerate(wanted)]
    return EventStream(call, sources)


async def _indexed_frames(call: HttpCall, after: int, index: int) -> AsyncGenerator[bytes, None]:
    """A run that is unknown or forbidden ends at once, and the others go on."""
    with suppress(Rejected):
        run = await _run(call, "#")
        if run.ended is None or after != run.seq:
            async with aclosing(_frames(call, run, after, b'{"index":%d,"event":%%s}' % index)) as frames:
                async for frame in frames:
                    yield frame
    yield b'event: end\ndata: {"index":%d}\n\n' % index


async def _frames(call: HttpCall, run: Run, after: int, envelope: bytes = b"%s") -> AsyncGenerator[bytes, None]:
    if after > run.seq:  # The reader remembers an earlier run that had this id.
        after = 0
    async with aclosing(call.site.service.followers.events(run.id, after)) as events:
        async for event in events:
            if isinstance(event, StreamEvent):
                if await call.rights.may_read(f"{call.site.prefix}/{run.id}/stream"):
                    yield b"event: stream\ndata: %s\n\n" % (envelope % to_json(event))
            elif await _may_see(call, event):
                _link_large_value(call, event)
                name = event.CHANNEL.name.lower().encode()
                yield b"id: %d\nevent: %s\ndata: %s\n\n" % (event.seq, name, envelope % to_json(event))


class EventStream(Response):
    """It ends when all its sources have."""

    def __init__(self, call: HttpCall, sources: Sequence[AsyncGenerator[bytes, None]]) -> None:
        self.status_code = 200
        self.raw_headers = [(b"content-type", EVENT_STREAM.encode()), (b"x-accel-buffering", b"no"), *API_HEADERS]
        self._call = call
        self._sources = sources

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(data: bytes) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": True})

        async def beat() -> None:
            while True:
                await asyncio.sleep(HEARTBEAT_SECONDS)
                await write(b":\n\n")

        async def copy(source: AsyncGenerator[bytes, None]) -> None:
            async with aclosing(source):
                async for frame in source:
                    await write(frame)

        async def stream() -> None:
            copies = [asyncio.create_task(copy(source)) for source in self._sources]
            try:
                await asyncio.gather(*copies)
            finally:
                for task in copies:
                    task.cancel()

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if scope["method"] != "HEAD":
            heartbeat, figures = asyncio.create_task(beat()), self._call.site.figures
            figures.streams["sse"] += 1
            try:
                with suppress(HttpError, Rejected, StoreError):  # The reader reconnects, and gets the error then.
                    await self._call.while_connected(stream())
            finally:
                figures.streams["sse"] -= 1
                heartbeat.cancel()
        await send({"type": "http.response.body"})


async def _run(call: HttpCall, topic_filter: str) -> Run:
    """Whether a run exists is only told to those who may see its state, or ask for these events."""
    rights = call.rights

    async def require(id: str) -> None:
        stem = f"{call.site.prefix}/{id}/events"
        try:
            await rights.require_read(f"{stem}/state")
        except Rejected:
            await rights.require_subscribe(f"{stem}/{topic_filter}")

    return await permitted_run(call, require)


async def _may_see(call: HttpCall, event: Event) -> bool:
    return await call.rights.may_read(f"{call.site.prefix}/{event.subtopic}")


def _link_large_value(call: HttpCall, event: Event) -> None:
    if ref := getattr(event, "output_ref", None):
        assert isinstance(event, StepEvent)
        href = f"{link_to(call, event.id)}/steps/{event.invocation}/output?step={quote(event.step, safe='')}"
        ref.href = in_history(call, href)
    elif ref := getattr(event, "result_ref", None):
        ref.href = f"{link_to(call, event.id)}/result"
