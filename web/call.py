"""One request, as its handler sees it."""

import asyncio
from collections.abc import Collection, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope

from ..runtime.durations import to_microseconds
from ..runtime.errors import Code, Rejected
from ..runtime.model.records import Caller
from ..runtime.model.tracing import read_traceparent
from ..runtime.values.payloads import Format, Payload, excerpt
from ..topics.events import to_json
from ..topics.finding import FILTERS, Filters
from .problems import HttpCode, HttpError
from .rights import Rights
from .site import Site

T = TypeVar("T")

PAGE_ITEMS, MOST_PAGE_ITEMS = 100, 1000
PAGE_BYTES = 4 * 2**20  # A page ends early once its values add up to this.
JSON, CBOR = "application/json", "application/cbor"
API_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


@dataclass(slots=True)
class HttpCall:
    site: Site
    rights: Rights
    headers: Mapping[bytes, bytes]
    path: dict[str, str]
    query: dict[str, str]
    scope: Scope
    receive: Receive

    @property
    def root(self) -> str:
        """Where the app is mounted."""
        return str(self.scope.get("root_path", ""))

    @property
    def caller(self) -> Caller:
        trace = read_traceparent(self.headers.get(b"traceparent", b"").decode("latin-1"))
        return Caller(None, self.rights.user, "http", trace.traceparent if trace else None)

    @property
    def media_type(self) -> str:
        return self.headers.get(b"content-type", b"").partition(b";")[0].strip().lower().decode("latin-1")

    @property
    def tags(self) -> list[str]:
        """The one parameter that may be repeated."""
        pairs = parse_qsl(self.scope["query_string"].decode(), keep_blank_values=True)
        return [value for name, value in pairs if name == "tag"]

    @property
    def filters(self) -> Filters:
        return {name: self.tags if name == "tag" else self.query[name] for name in FILTERS if name in self.query}

    @property
    def idempotency_key(self) -> str | None:
        """The header's specification puts it in quotes, and most clients do not."""
        if (raw := self.headers.get(b"idempotency-key")) is None:
            return None
        key = raw.decode(errors="surrogateescape")
        return key[1:-1] if len(key) > 1 and key[0] == key[-1] == '"' else key

    @property
    def limit(self) -> int:
        limit = self.number("limit")
        if limit is not None and not 1 <= limit <= MOST_PAGE_ITEMS:
            raise HttpError(HttpCode.BAD_REQUEST, f"limit is {limit}, and must be 1 to {MOST_PAGE_ITEMS}")
        return limit or PAGE_ITEMS

    @property
    def wait_seconds(self) -> float:
        try:
            return to_microseconds(self.query.get("wait", 0)) / 1e6
        except ValueError as error:
            raise HttpError(HttpCode.BAD_REQUEST, f"wait: {error}") from None

    def flag(self, name: str) -> bool:
        text = self.query.get(name, "false")
        if text not in ("true", "false"):
            raise HttpError(HttpCode.BAD_REQUEST, f"{name} is {excerpt(text)}, and must be true or false")
        return text == "true"

    def number(self, name: str) -> int | None:
        text = self.path.get(name) or self.query.get(name)
        return whole_number(text, name) if text else None

    async def body(self, own_limit: int | None = None) -> bytes:
        limit = own_limit or self.site.settings.max_message_bytes
        if self.headers.get(b"content-encoding", b"identity") != b"identity":
            raise Rejected(Code.BAD_PAYLOAD, "the body has a Content-Encoding; send it uncompressed")
        size, chunks = 0, []
        declared = int(self.headers.get(b"content-length", 0))
        while max(declared, size) <= limit:
            message = await self.receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            chunks.append(message.get("body", b""))
            size += len(chunks[-1])
            if size <= limit and not message.get("more_body"):
                self.rights.require_login()  # A body can take long to arrive.
                return b"".join(chunks)
        setting = "" if own_limit else " (max_message_bytes)"
        raise Rejected(Code.TOO_LARGE, f"the body is over the limit of {limit:,} bytes{setting}")

    async def payload(self) -> Payload:
        return Payload(Format.CBOR if self.media_type == CBOR else Format.JSON, await self.body())

    async def while_connected(self, work: Coroutine[Any, Any, T]) -> T | None:
        """None, with the work cancelled, if the caller leaves or the server stops first.

        If the caller loses its login or its right meanwhile, this raises the refusal.
        """
        task, lost = asyncio.create_task(work), asyncio.create_task(self.rights.watch())
        tasks = (task, lost, asyncio.create_task(self._gone()), asyncio.create_task(self.site.closing.wait()))
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if lost.done():
                lost.result()
            return task.result() if task.done() else None
        finally:
            for each in tasks:
                each.cancel()

    async def _gone(self) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass


def answer(value: object, status: int = 200) -> Response:
    response = Response(to_json(value), status, media_type=JSON)
    response.raw_headers += API_HEADERS
    return response


def whole_number(text: str, what: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) < 2**63 - 1):
        raise HttpError(HttpCode.BAD_REQUEST, f"{what} is {excerpt(text)}, and must be a whole number")
    return int(text)


def read_query(raw: bytes, known: Collection[str]) -> dict[str, str]:
    """Parse the query, and refuse unknown names: a misspelled `id` would start a second run."""
    try:
        pairs = parse_qsl(raw.decode(), keep_blank_values=True, errors="strict") if raw else []
    except UnicodeDecodeError:
        raise HttpError(HttpCode.BAD_REQUEST, "the query must be percent-encoded UTF-8") from None
    query: dict[str, str] = {}
    for name, value in pairs:
        if name not in known:
            takes = ", ".join(known) or "none"
            raise HttpError(HttpCode.BAD_REQUEST, f"there is no parameter {excerpt(name)}; this route takes {takes}")
        if query.setdefault(name, value) != value and name != "tag":
            raise HttpError(HttpCode.BAD_REQUEST, f"{name} is given twice, with different values")
    return query
