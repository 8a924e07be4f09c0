"""The commands that came on a topic and were refused."""

from base64 import b64encode
from codecs import getincrementaldecoder
from datetime import datetime
from typing import Literal

from ..runtime.durations import to_datetime
from ..runtime.errors import Code
from ..runtime.model.rows import Rejection
from ..runtime.values.redaction import names_a_secret
from ..topics.commands import QUERY, SIGNAL, UPDATE
from ..topics.events import Part, to_json, value_schemas
from .call import HttpCall
from .rights import REJECTED


class SentPayload(Part):
    size: int
    encoding: Literal["text", "base64", "hidden"]
    beginning: str | None


class KeptRejection(Part):
    n: int
    at: datetime
    topic: str
    client_id: str | None
    code: Code
    message: str
    user: str | None
    payload: SentPayload | None
    count: int
    first_at: datetime
    other_clients: list[str]


class RejectionPage(Part):
    rejected: list[KeptRejection]
    cursor: str | None


async def rejected(call: HttpCall) -> RejectionPage:
    await call.rights.require_read(REJECTED)
    limit, before, secretive = call.limit, call.number("cursor"), _takers_of_secrets(call)
    rows = [row for row in await call.site.runtime.newest_rejections() if before is None or row.n < before]
    shown = [
        _shown(row, secretive.isdisjoint(row.topic.split("/")) and await call.rights.may_read(row.topic))
        for row in rows[:limit]
    ]
    return RejectionPage(shown, str(shown[-1].n) if len(rows) > limit else None)


def _takers_of_secrets(call: HttpCall) -> set[str]:
    """The workflows, signals, updates and queries whose declared type holds a secret."""
    schemas = []
    for each in call.site.definitions.values():
        schemas.append((each.name, each.input))
        for spec in (SIGNAL, UPDATE, QUERY):
            schemas += value_schemas(each, spec).items()
    return {name for name, schema in schemas if b'"format":"password"' in to_json(schema)}


def _shown(row: Rejection, may_see_payload: bool) -> KeptRejection:
    payload = None if row.payload is None else _payload(row.payload, row.payload_size, may_see_payload)
    at, first_at = to_datetime(row.at), to_datetime(row.first_at or row.at)
    what = row.topic, row.client_id, row.code, row.message, row.user, payload
    return KeptRejection(row.n, at, *what, row.count, first_at, list(row.other_clients))


def _payload(beginning: bytes, size: int, may_see: bool) -> SentPayload:
    """A refused payload may be malformed, so a secret in it cannot be masked, and all of it is hidden."""
    if not may_see or names_a_secret(beginning.decode("latin-1")):
        return SentPayload(size, "hidden", None)
    try:
        return SentPayload(size, "text", getincrementaldecoder("utf-8")().decode(beginning, len(beginning) == size))
    except UnicodeDecodeError:
        return SentPayload(size, "base64", b64encode(beginning).decode())
