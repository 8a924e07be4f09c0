"""The application's tables. A store may be remote and its reader blocks, so reads go to a thread."""

import asyncio
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Callable
from typing import Any

from msgspec import Raw

from ..runtime.api.tables import MAX_ID_BYTES, Table, TableReader, Transaction
from ..runtime.errors import Code, Rejected, UnstorableValue, UsageError
from ..runtime.model.names import check_sent
from ..runtime.values.edits import edited, read_edit
from ..runtime.values.json import from_stored
from ..runtime.values.payloads import parse_json, read_cbor, read_json
from ..topics.events import Part
from .call import CBOR, PAGE_BYTES, HttpCall
from .problems import HttpCode, HttpError
from .rights import edit_topic, record_topic

SCANNED_AT_ONCE = 32  # A record can be large.


class TableNames(Part):
    tables: list[str]


class RecordPage(Part):
    records: list[Any]
    cursor: str | None


async def names(call: HttpCall) -> TableNames:
    found = await asyncio.to_thread(call.site.store.tables.names)
    return TableNames([name for name in found if await call.rights.may_subscribe(record_topic(name, None))])


async def page(call: HttpCall) -> RecordPage:
    """The cursor is always the id of a record that was shown, so it gives no other id away."""
    table, limit, after = _table(call), call.limit, _after(call)
    prefix = _checked(call.query.get("prefix", ""), "the prefix")
    await call.rights.require_subscribe(record_topic(table, None))
    records: list[Raw] = []
    size, last = 0, ""
    while found := await asyncio.to_thread(call.site.store.tables.scan, table, prefix, after, SCANNED_AT_ONCE):
        for id, record in found:
            if await call.rights.may_read(record_topic(table, id)):
                if len(records) == limit or size > PAGE_BYTES:
                    return RecordPage(records, urlsafe_b64encode(last.encode()).decode().rstrip("="))
                records.append(Raw(from_stored(record)))
                size, last = size + len(record), id
        after = found[-1][0]
    return RecordPage(records, None)


async def get(call: HttpCall) -> Raw:
    table, id = await _readable(call)
    return await asyncio.to_thread(_record, call.site.store.tables, table, id)


async def put(call: HttpCall) -> Raw:
    table, id = await _editable(call)
    fields = _fields((read_cbor if call.media_type == CBOR else read_json)(await call.body(), call.site.settings), id)

    def replace(records: Table) -> None:
        # A path cannot tell 7 from "7", so a record keeps the id that it has.
        records.put({"id": (records.get(id) or {}).get("id", id), **fields})

    return await _write(call, table, id, replace)


async def patch(call: HttpCall) -> Raw:
    table, id = await _editable(call)
    body, limits = await call.body(), call.site.settings
    fields = _fields(read_cbor(body, limits) if call.media_type == CBOR else read_edit(parse_json(body, limits)[1]), id)

    def change(records: Table) -> None:
        if record := records.get(id):
            records.patch(id, {name: edited(record.get(name), fields[name], name) for name in fields if name != "id"})

    return await _write(call, table, id, change)


async def delete(call: HttpCall) -> None:
    table, id = await _editable(call)
    await call.site.runtime.transaction(lambda txn: txn.tables[table].delete(id))


async def _write(call: HttpCall, table: str, id: str, change: Callable[[Table], object]) -> Raw:
    def write(txn: Transaction) -> Raw:
        try:
            change(txn.tables[table])
        except (UsageError, UnstorableValue) as error:
            raise Rejected(Code.INVALID_INPUT, str(error)) from None
        return _record(txn.reader, table, id)

    return await call.site.runtime.transaction(write)


def _record(reader: TableReader, table: str, id: str) -> Raw:
    if (record := reader.get(table, id)) is None:
        raise HttpError(HttpCode.NOT_FOUND, f"{table} has no record {id!r}")
    return Raw(from_stored(record))


def _fields(fields: object, id: str) -> dict[str, Any]:
    if not isinstance(fields, dict):
        raise Rejected(Code.INVALID_INPUT, "a record is a JSON object")
    if "id" in fields and (fields["id"] is None or str(fields["id"]) != id):
        raise Rejected(Code.INVALID_INPUT, f"the body has another id than the path's {id!r}; leave it out")
    return fields


async def _readable(call: HttpCall) -> tuple[str, str]:
    table, id = _table(call), _checked(call.path["id"], "the record's id")
    await call.rights.require_read(record_topic(table, id))
    return table, id


async def _editable(call: HttpCall) -> tuple[str, str]:
    """Require the right to read too, since amqtt's ACL lets anyone publish anywhere unless it has rules for that."""
    table, id = await _readable(call)
    await call.rights.require_read(edit_topic(table, id))
    await call.rights.require_publish(edit_topic(table, id))
    call.site.check_writable()
    return table, id


def _table(call: HttpCall) -> str:
    check_sent(call.path["table"], "the table's name")
    return call.path["table"]


def _after(call: HttpCall) -> str | None:
    try:
        return _checked(b64decode(call.query.get("cursor", "") + "==", "-_").decode(), "the cursor") or None
    except ValueError:
        raise HttpError(HttpCode.BAD_REQUEST, "the cursor must be one that the page before gave") from None


def _checked(id: str, what: str) -> str:
    if "\0" in id or len(id.encode()) > MAX_ID_BYTES:
        raise HttpError(HttpCode.BAD_REQUEST, f"{what} can have {MAX_ID_BYTES} bytes at most, and no NUL")
    return id
