"""Lists and counts of runs, for every way in: reads the filters as people write them, and keeps to the ACL."""

from __future__ import annotations

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from datetime import UTC
from enum import StrEnum
from typing import TypeVar

from msgspec.structs import replace

from ..runtime import Runtime
from ..runtime.durations import from_datetime, read_datetime, to_datetime, to_microseconds
from ..runtime.errors import Code, Rejected
from ..runtime.model.names import FIRST_RUN, check_sent, fault_in
from ..runtime.model.records import Run, Status
from ..runtime.model.search import Order, PagePosition, RunFilter
from ..runtime.model.tags import MOST_TAGS, fitted, split_tag
from ..runtime.values.payloads import excerpt
from .access import TopicRights, forbidden
from .events import Part, ResultEvent, StateEvent

FILTERS = ("workflow", "status", "prefix", "tag", "parent", "since", "until")
READ_RUNS = 512  # How many runs are read between two turns of the event loop.

Choice = TypeVar("Choice", bound=StrEnum)
Filters = Mapping[str, str | list[str]]  # As written. Only `tag` is a list.

_UNIT_WORD = re.compile(r"(?<![a-z])(?:week|day|hour|hr|min|minute|sec|second)s?(?![a-z])", re.IGNORECASE)


class BadFilter(Rejected):
    def __init__(self, message: str) -> None:
        super().__init__(Code.INVALID_INPUT, message)


class RunPage(Part, omit_defaults=True):
    runs: list[StateEvent]
    cursor: str | None
    results: dict[str, ResultEvent] | None = None  # If they were asked for: those of the runs that have ended, by id.


class Count(Part):
    workflow: str
    status: Status
    count: int


class Counts(Part):
    counts: list[Count]


def read_filter(given: Filters, now: int) -> RunFilter:
    """An empty text is no filter, as from a form's empty field."""
    texts = {name: text for name, text in given.items() if isinstance(text, str) and text}
    if "workflow" in texts:
        check_sent(texts["workflow"], "the workflow's name")
    for name in ("prefix", "parent"):
        if name in texts and (fault := fault_in(texts[name].strip() or texts[name])):
            raise BadFilter(f"{name} {fault}")
    since, until = (read_time(name, texts[name], now) if name in texts else None for name in ("since", "until"))
    if since is not None and until is not None and since > until:
        raise BadFilter(f"since ({to_datetime(since)}) is after until ({to_datetime(until)})")
    named = texts["status"].split(",") if "status" in texts else []
    statuses = [read_choice("status", each.strip(), Status) for each in named]
    prefix, parent = (_unless_unfit(texts.get(name)) for name in ("prefix", "parent"))
    parent = parent and (parent.removesuffix(FIRST_RUN) or parent)
    tags = _tags(given.get("tag", []))
    return RunFilter(texts.get("workflow"), tuple(dict.fromkeys(statuses)), prefix, tags, parent, since, until)


def read_time(name: str, text: str, now: int) -> int:
    """A duration means so long ago. A date without a zone is in UTC."""
    text = text.strip()
    with suppress(ValueError):
        when = read_datetime(text)
        return min(max(from_datetime(when if when.tzinfo else when.replace(tzinfo=UTC)), 0), 2**57)
    with suppress(ValueError):
        if text[-1:].isalpha():  # A bare number could be a year, or a Unix time.
            duration = _UNIT_WORD.sub(lambda word: word[0][0].lower(), text.removesuffix("ago"))
            return max(now - to_microseconds(duration), 0)
    raise BadFilter(f"{name} is {excerpt(text)}, and must be a time such as 2h, 2027-01-01 or 2027-01-01T09:30+01:00")


def read_order(text: str | None) -> Order:
    return read_choice("order", text or Order.NEWEST, Order)


def read_choice(name: str, text: str, choices: type[Choice]) -> Choice:
    try:
        return choices(text)
    except ValueError:
        raise BadFilter(f"{name} is {excerpt(text)}, and must be one of {', '.join(choices)}") from None


def read_cursor(text: str | None, order: Order) -> PagePosition | None:
    if not text:
        return None
    found = re.fullmatch(r"([0-9]{1,18})-([0-9]{1,19})" if order is Order.CHANGED else r"()([0-9]{1,19})", text)
    if not found or int(found[2]) >= 2**63 - 1:
        raise BadFilter(f"cursor is {excerpt(text)}, and must be that of a page in the same order")
    return int(found[1] or 0), int(found[2])


def cursor_after(run: Run, order: Order) -> str:
    time, serial = order.position_of(run)
    return f"{time}-{serial}" if order is Order.CHANGED else str(serial)


class Finder:
    """Finds runs for one caller. Those whose state it may not read leave no trace in a page, a cursor or a count."""

    def __init__(self, runtime: Runtime, rights: TopicRights) -> None:
        self._store = runtime.store
        self._prefix = runtime.settings.prefix
        self._rights = rights

    async def page(
        self, wanted: RunFilter, order: Order, after: PagePosition | None, limit: int
    ) -> tuple[list[Run], str | None]:
        found: list[Run] = []
        async for runs in self.all(await self.as_meant(wanted), order, after, min(limit + 1, READ_RUNS)):
            found += runs
            if len(found) > limit:
                return found[:limit], cursor_after(found[limit - 1], order)
        return found, None

    async def counts(self, wanted: RunFilter) -> Counts:
        wanted = await self.as_meant(wanted)
        if not self._rights.reads_all(f"{self._prefix}/+/events/state"):
            counts: dict[tuple[str, Status], int] = Counter()
            async for runs in self.all(wanted, Order.NEWEST):
                for run in runs:
                    counts[run.workflow, run.status] += 1
        else:
            counts = await self._store.count_matches(wanted)
        return Counts([Count(*kind, count) for kind, count in sorted(counts.items())])

    async def all(
        self, wanted: RunFilter, order: Order, after: PagePosition | None = None, size: int = READ_RUNS
    ) -> AsyncIterator[list[Run]]:
        rights = self._rights
        if not await rights.may_subscribe(every := f"{self._prefix}/+/events/state"):
            raise forbidden(rights.user, "subscribe to", every)
        head, _, tail = every.rpartition("+")
        while True:
            runs = await self._store.search(wanted, order, after, size)
            if rights.is_restricted:
                yield [run for run in runs if await rights.may_read(head + run.id + tail)]
            else:
                yield runs
            if len(runs) < size:
                return
            after, size = order.position_of(runs[-1]), min(2 * size, READ_RUNS)
            await asyncio.sleep(0)

    async def as_meant(self, wanted: RunFilter) -> RunFilter:
        """A name may hold spaces, so those around a pasted one are dropped only if it finds nothing with them."""
        names = replace(wanted, statuses=(), since=None, until=None)
        texts = {name: text for name in ("workflow", "prefix", "parent") if (text := getattr(wanted, name))}
        tags = tuple((name.strip(), value.strip()) for name, value in wanted.tags)
        bare = replace(wanted, tags=tags, **{name: text.strip() or text for name, text in texts.items()})
        return wanted if bare == wanted or await self._store.search(names, Order.NEWEST, None, 1) else bare


def _unless_unfit(text: str | None) -> str | None:
    """No id has a tab or a line break, so one that was pasted with those needs no second look."""
    return text.strip() if text and fault_in(text) else text


def _tags(given: str | list[str]) -> tuple[tuple[str, str], ...]:
    texts = [text for text in ([given] if isinstance(given, str) else given) if text]
    if len(texts) > MOST_TAGS:
        raise BadFilter(f"tag is given {len(texts):,} times, and no run has more than {MOST_TAGS}")
    try:
        return tuple(dict.fromkeys(fitted(*split_tag(text)) for text in texts))
    except ValueError as error:
        raise BadFilter(str(error)) from None
