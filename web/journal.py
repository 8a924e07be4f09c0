"""What happened to a run, when, and who did it."""

from base64 import b64encode
from datetime import datetime
from typing import Any, Literal, Self

from msgspec import Raw, msgpack
from starlette.responses import Response

from ..runtime.durations import to_datetime
from ..runtime.model import entries
from ..runtime.model.entries import AnyEntry
from ..runtime.model.records import Blob, Caller, Run, Value
from ..runtime.values.json import from_stored
from ..topics.events import Error, Part, ValueRef, error_of
from .call import PAGE_BYTES, HttpCall, answer
from .problems import HttpCode, HttpError
from .rights import journal_topic
from .runs import in_history, link_to, permitted_run

_SHOWN_AS_STORED = ("name", "topic", "retained", "step", "invocation", "force", "count", "reason", "history")


class Who(Part):
    client_id: str | None
    user: str | None
    via: str

    @classmethod
    def of(cls, caller: Caller) -> Self:
        return cls(caller.client_id, caller.user, caller.via)


class JournalEntry(Part, omit_defaults=True):
    n: int
    kind: str
    at: datetime
    attempt: int
    caller: Who | None = None
    name: str | None = None
    topic: str | None = None
    retained: bool | None = None
    response_topic: str | None = None
    correlation_data: bytes | None = None
    content_type: str | None = None
    user_properties: list[tuple[str, str]] | None = None
    step: str | None = None
    invocation: int | None = None
    error: Error | None = None
    due: datetime | None = None
    force: bool | None = None
    count: int | None = None
    withdrawn: list[int] | None = None
    reason: str | None = None
    history: int | None = None
    value: Any = None
    value_ref: ValueRef | None = None
    encoding: Literal["base64"] | None = None


class JournalPage(Part):
    entries: list[JournalEntry]
    cursor: str | None


async def page(call: HttpCall) -> JournalPage:
    limit, after = call.limit, call.number("cursor" if call.query.get("cursor") else "after")
    run, first = await run_with_journal(call), 0 if after is None else after + 1
    shown: list[JournalEntry] = []
    size = 0
    for n, entry in enumerate(await call.site.store.journal(run.serial, first, limit + 1), first):
        if n - first == limit or size > PAGE_BYTES:
            return JournalPage(shown, str(n - 1))
        if not isinstance(entry, entries.Delivered) or await call.rights.may_read(entry.topic):
            shown.append(_render(in_history(call, f"{link_to(call, run.id)}/journal/{n}/value"), n, entry))
            size += len(shown[-1].value or b"") + len(msgpack.encode(getattr(entry, "properties", None)))
    return JournalPage(shown, None)


async def value(call: HttpCall) -> Response:
    """A device's payload is served as the bytes that it was."""
    n, store, run = call.number("n") or 0, call.site.store, await run_with_journal(call)
    for entry in await store.journal(run.serial, n, 1):
        if isinstance(entry, entries.Delivered):
            await call.rights.require_read(entry.topic)
            headers = {"x-content-type-options": "nosniff"}
            return Response(await store.value(entry.payload), 200, headers, "application/octet-stream")
        if (stored := _value_in(entry)) is not None:
            return answer(Raw(from_stored(await store.value(stored))))
    raise HttpError(HttpCode.NOT_FOUND, f"the journal of run {run.id} has no entry {n} with a value")


async def run_with_journal(call: HttpCall) -> Run:
    """The run that the path means, if the caller may read its journal."""
    return await permitted_run(call, lambda id: call.rights.require_read(journal_topic(id)))


def _value_in(entry: AnyEntry) -> Value | None:
    match entry:
        case entries.Started(input=stored) | entries.Signalled(value=stored) | entries.Delivered(payload=stored):
            return stored
    return None


def _render(href: str, n: int, entry: AnyEntry) -> JournalEntry:
    fields: dict[str, Any] = {name: getattr(entry, name, None) for name in _SHOWN_AS_STORED}
    shown = JournalEntry(n, str(entry.__struct_config__.tag), to_datetime(entry.at), entry.attempt, **fields)
    if caller := getattr(entry, "caller", None):
        shown.caller = Who.of(caller)
    shown.error = error_of(getattr(entry, "error", None))
    match entry:
        case entries.Delivered():
            shown.invocation = None  # It is the subscription's, and names no step.
            if sent := entry.properties:
                shown.response_topic, shown.correlation_data = sent.response_topic, sent.correlation_data
                shown.content_type, shown.user_properties = sent.content_type, list(sent.user_properties) or None
        case entries.Carried(queue=str(name)):
            shown.name = name
        case entries.Resumed() if entry.rewind:
            shown.withdrawn = list(entry.rewind.withdrawn)
        case entries.BackedOff():
            shown.due = to_datetime(entry.at + entry.due - entry.steady)
    stored = _value_in(entry)
    if isinstance(stored, Blob):
        shown.value_ref = ValueRef(stored.size, stored.hash.hex(), href)
    elif stored is not None and isinstance(entry, entries.Delivered):
        try:
            shown.value = stored.decode()
        except UnicodeDecodeError:
            shown.value, shown.encoding = b64encode(stored).decode(), "base64"
    elif stored is not None and (rendered := from_stored(stored)) != b"null":
        shown.value = Raw(rendered)
    return shown
