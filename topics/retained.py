"""Retained events as a view of the store: rendered when asked for, by key range, with no second copy."""

from __future__ import annotations

from collections.abc import AsyncIterator
from urllib.parse import unquote

from ..runtime import Store
from ..runtime.model.names import fault_in
from ..runtime.model.records import Blob, Run
from .events import Event, ResultEvent, result_of, state_of, step_of, turn_of
from .grammar import Channel, Selection

PAGE = 64

RUN_CHANNELS = frozenset({Channel.STATE, Channel.RESULT, Channel.STEP, Channel.TURN})


class RetainedReader:
    """Reads pages of retained messages for a subscriber who gets live ones meanwhile, one page at a time.

    A page leaves out each topic that had a live message while it was read, since the stored one may be older.
    """

    def __init__(self) -> None:
        self._superseded: set[str] | None = None  # None between reads.

    def supersede(self, topic: str) -> None:
        """Call this for each live message that the subscriber gets."""
        if self._superseded is not None:
            self._superseded.add(topic)

    async def next_page(self, pages: AsyncIterator[list[tuple[str, bytes]]]) -> list[tuple[str, bytes]] | None:
        """None after the last page. Queue its messages before the next `await`, or a live one may go ahead."""
        superseded = self._superseded = set()
        try:
            page = await anext(pages, None)
        finally:
            self._superseded = None
        return page and [message for message in page if message[0] not in superseded]


async def stored_result(store: Store, run: Run, max_bytes: int | None) -> ResultEvent:
    blobs, result = {}, run.result
    if isinstance(result, Blob) and (data := await store.blob(result.hash)):
        blobs[result.hash] = data
    return result_of(run, blobs, max_bytes)


async def stored_events(store: Store, selection: Selection, max_bytes: int | None) -> AsyncIterator[list[Event]]:
    """Pages, each read when it is asked for. They may hold events that the filter's last levels rule out."""
    if not selection.channels & RUN_CHANNELS:
        return
    if selection.id is not None:
        if fault_in(selection.id) is None:
            async for page in _of_run(store, selection.id, selection, max_bytes):
                yield page
        return
    in_detail, with_results = selection.channels & {Channel.STEP, Channel.TURN}, Channel.RESULT in selection.channels
    async for runs in store.run_pages(PAGE):
        small: list[Event] = []
        large = []  # Each of these gets pages of its own.
        for run in runs:
            if in_detail or (with_results and type(run.result) is Blob):
                large.append(run)
            else:
                small += await _of_run_record(store, run, selection, max_bytes)
        yield small
        for run in large:
            async for page in _of_run(store, run.id, selection, max_bytes):
                yield page


async def _of_run(store: Store, id: str, selection: Selection, max_bytes: int | None) -> AsyncIterator[list[Event]]:
    run = await store.find_run(id)
    if run and Channel.STEP in selection.channels:
        async for page in _steps(store, run, *selection.detail):
            yield page
        run = await store.find_run(id)
    start = _number(selection.detail[0])
    while run and Channel.TURN in selection.channels:
        turns = await store.turns(run.serial, start, 1 if selection.detail[0] else PAGE)
        if turns:
            yield [turn_of(run, turn) for turn in turns]
            start, run = turns[-1].n + 1, await store.find_run(id)
        if not turns or selection.detail[0]:
            break
    if run:
        yield await _of_run_record(store, run, selection, max_bytes)


async def _steps(store: Store, run: Run, step: str | None, n: str | None) -> AsyncIterator[list[Event]]:
    name = None if step is None else unquote(step)
    if name is not None and ("\0" in name or len(name.encode()) > 255):
        return
    start, exact = (name or "", _number(n) if name else 0), bool(name and n)
    while page := await store.checkpoints(run.serial, start, 1 if exact else PAGE):
        yield [step_of(run, checkpoint) for checkpoint in page if name in (None, checkpoint.step)]
        if exact or name not in (None, page[-1].step):
            return
        start = (page[-1].step, page[-1].invocation + 1)


async def _of_run_record(store: Store, run: Run, selection: Selection, max_bytes: int | None) -> list[Event]:
    events: list[Event] = []
    if Channel.TURN in selection.channels:
        events.append(turn_of(run, run.turn))
    if Channel.STATE in selection.channels:
        events.append(state_of(run))
    if Channel.RESULT in selection.channels and run.ended is not None:
        events.append(await stored_result(store, run, max_bytes))
    return events


def _number(level: str | None) -> int:
    return int(level) if level and level.isdecimal() and len(level) < 18 else 0
