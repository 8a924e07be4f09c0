"""Begins, shows and stops bulk commands for one caller. `runtime/features/bulk.py` carries them out."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import cbor2
from blake3 import blake3
from msgspec import msgpack
from msgspec.structs import replace

from ..runtime import Runtime
from ..runtime.durations import to_datetime
from ..runtime.errors import Code, Rejected
from ..runtime.model.bulk import MOST_PAYLOAD_BYTES, MOST_RUNS, PAGE_RUNS, Bulk, address_of, unknown_bulk
from ..runtime.model.messages import BeginBulk, StopBulk
from ..runtime.model.names import check_sent
from ..runtime.model.records import Caller
from ..runtime.model.search import Order, RunFilter
from ..runtime.values.payloads import Format, Payload, read_json
from .access import PSEUDO_TOPICS, Revoking, TopicRights, forbidden, operate_topic
from .commands import COMMANDS, SIGNAL, CommandFields, CommandSpec
from .events import Part, definition_of, value_schemas
from .finding import FILTERS, BadFilter, Filters, Finder, read_filter
from .grammar import make_command, read_payload

OTHERS_BULK = f"{PSEUDO_TOPICS}bulk"  # Read it to see the bulk commands of other users, and write it to stop them.


class BulkRefusal(Part):
    id: str
    code: Code
    message: str


class BulkState(Part):
    """`done`, `refused` and `skipped` add up to `total`, unless it is running or was stopped."""

    id: str | None  # A dry run has none.
    command: str
    filters: dict[str, str | list[str]]
    user: str | None
    status: Literal["dry_run", "running", "completed", "stopped"]
    total: int
    done: int
    refused: int
    skipped: int  # These no longer matched when their turn came.
    refusals: list[BulkRefusal]  # The first few.
    started_at: datetime
    ended_at: datetime | None


class BulkList(Part):
    bulks: list[BulkState]


def bulk_spec(name: str) -> CommandSpec:
    specs = {spec.name: spec for spec in COMMANDS if spec.works_in_bulk}
    if name not in specs:
        raise Rejected(Code.BAD_TOPIC, f"{name[:50]!r} is no bulk command; those are {', '.join(specs)}")
    return specs[name]


def guard_bulk_commands(runtime: Runtime, access: Revoking) -> None:
    """Ask the rules again when each run's turn comes, since they may have changed, or the server restarted."""

    def guard(bulk: Bulk, id: str) -> Rejected | None:
        user, client_id = bulk.caller.user, bulk.caller.client_id
        for topic in _topics_for(runtime, bulk, id) if bulk.is_restricted else ():
            if access.rules_out(user, client_id, topic, publishing=True):
                return forbidden(user, "publish on", topic)
        return None

    runtime.add_bulk_guard(guard)


class BulkRequest:
    """A bulk command that is well formed. `levels` are the fields of its topic, such as a signal's name."""

    def __init__(
        self, runtime: Runtime, spec: CommandSpec, filters: Filters, levels: dict[str, str], payload: Payload
    ) -> None:
        self.spec, self.levels, self.asked = spec, levels, dict(filters)
        for name, given in filters.items():  # As from a variable that a script forgot to set.
            if not given or not all(text.strip() for text in ([given] if isinstance(given, str) else given)):
                raise BadFilter(f"{name} is empty; a bulk command does not take that for any {name}")
        if not filters:
            raise BadFilter(f"a bulk command needs a filter, one of {', '.join(FILTERS)}")
        self.wanted = read_filter(filters, runtime.clock.wall())
        for name in spec.levels:
            check_sent(levels.get(name, ""), f"the {spec.name}'s {name}")
        if extra := sorted(levels.keys() - spec.levels):
            raise BadFilter(f"a {spec.name} takes no {extra[0]}")
        if len(payload.data) > MOST_PAYLOAD_BYTES:
            raise Rejected(Code.TOO_LARGE, f"a bulk command's payload can have {MOST_PAYLOAD_BYTES:,} bytes at most")
        self.fields: CommandFields = read_payload(spec, payload, runtime.settings) | levels
        self.is_dry_run = bool(self.fields.pop("dry_run", False))
        self.fingerprint = msgpack.encode([spec.name, levels, self.asked, payload], order="sorted")

    def unquote(self, runtime: Runtime) -> None:
        """For a value that came as JSON. A signal that declares text or bytes would take the quotes along."""
        text = read_json(self.fields["payload"].data, runtime.settings) if self.spec is SIGNAL else None
        if not isinstance(text, str):
            return
        definitions = [each for each in runtime.definitions.values() if self.wanted.workflow in (None, each.name)]
        schemas = (value_schemas(definition_of(each), SIGNAL).get(self.levels["name"], {}) for each in definitions)
        if media_types := {schema["contentMediaType"] for schema in schemas if "contentMediaType" in schema}:
            try:
                value = text if "text/plain" in media_types else b64decode(text, validate=True)
            except ValueError:
                raise Rejected(Code.INVALID_INPUT, "bytes in JSON are base64") from None
            self.fields["payload"] = Payload(Format.CBOR, cbor2.dumps(value))


class BulkOperator:
    def __init__(self, runtime: Runtime, caller: Caller, rights: TopicRights) -> None:
        self._runtime = runtime
        self._caller = caller
        self._rights = rights

    async def begin(self, request: BulkRequest, id: str | None, *, dry_run: bool) -> BulkState:
        """It returns once the list of runs is on disk. With the same `id`, a repeat only shows the progress."""
        runtime, caller, dry_run = self._runtime, self._caller, dry_run or request.is_dry_run
        check_sent(id := runtime.new_id() if id is None else id, "the bulk command's key")
        fingerprint = blake3(request.fingerprint + msgpack.encode(caller.user)).digest(16)
        # Spaces are not dropped from a prefix, which would widen it.
        meant = await Finder(runtime, self._rights).as_meant(RunFilter(parent=request.wanted.parent))
        wanted, now = replace(request.wanted, parent=meant.parent), runtime.clock.wall()
        bulk = Bulk(id, request.spec.name, request.levels, request.asked, wanted, fingerprint, caller, now)
        bulk.is_restricted = self._rights.is_restricted
        ids = [] if not dry_run and await runtime.store.rows(Bulk, id) else await self._choose(bulk)
        if dry_run:
            return _state_of(bulk, is_dry_run=True)
        command = msgpack.encode(make_command(request.spec, request.fields | {"id": ""}, caller))
        await runtime.ask(BeginBulk(address_of(id), caller, None, None, msgpack.encode(bulk), [command, *_pages(ids)]))
        return await self.get(id)

    async def get(self, id: str) -> BulkState:
        return _state_of(await self._find(id))

    async def all(self) -> BulkList:
        bulks = sorted(await self._runtime.store.rows(Bulk), key=lambda each: (each.started_at, each.id), reverse=True)
        return BulkList([_state_of(each) for each in bulks if await self._may_see(each)])

    async def stop(self, id: str) -> BulkState:
        if not self._is_own(await self._find(id)) and not await self._rights.may_publish(OTHERS_BULK):
            raise forbidden(self._caller.user, "publish on", OTHERS_BULK)
        await self._runtime.ask(StopBulk(address_of(id), self._caller, None, None, id))
        return await self.get(id)

    async def _choose(self, bulk: Bulk) -> list[str]:
        """Oldest first: a run that continues as new meanwhile moves to the end, where it is still found."""
        rights, until = self._rights, bulk.wanted.until
        so_far = replace(bulk.wanted, until=min(bulk.started_at + 1, 2**63 if until is None else until))
        seen: set[str] = set()
        chosen = []
        async for runs in Finder(self._runtime, rights).all(so_far, Order.OLDEST):
            for id in [run.id for run in runs if run.id not in seen]:
                seen.add(id)
                for topic in _topics_for(self._runtime, bulk, id) if rights.is_restricted else ():
                    if not await rights.may_publish(topic):
                        bulk.count_refusal(
                            id, Code.FORBIDDEN, forbidden(self._caller.user, "publish on", topic).message
                        )
                        break
                else:
                    chosen.append(id)
            if len(seen) > MOST_RUNS:
                raise Rejected(Code.TOO_LARGE, f"over {MOST_RUNS:,} runs match; narrow the filter, as with until")
        bulk.total = len(seen)
        return chosen

    async def _find(self, id: str) -> Bulk:
        check_sent(id, "the bulk command's id")
        for bulk in await self._runtime.store.rows(Bulk, id):
            if await self._may_see(bulk):
                return bulk
        raise unknown_bulk(id)

    def _is_own(self, bulk: Bulk) -> bool:
        """Clients without a user name cannot be told apart, and have the same rules."""
        return bulk.caller.user == self._caller.user and bulk.caller.via != "python"

    async def _may_see(self, bulk: Bulk) -> bool:
        return self._is_own(bulk) or await self._rights.may_read(OTHERS_BULK)


def _pages(ids: list[str]) -> Iterable[bytes]:
    return ("\n".join(ids[first : first + PAGE_RUNS]).encode() for first in range(0, len(ids), PAGE_RUNS))


def _topics_for(runtime: Runtime, bulk: Bulk, id: str) -> tuple[str, str]:
    return operate_topic(id), "/".join([runtime.settings.prefix, id, bulk.name, *bulk.levels.values()])


def _state_of(bulk: Bulk, *, is_dry_run: bool = False) -> BulkState:
    return BulkState(
        None if is_dry_run else bulk.id,
        "/".join([bulk.name, *bulk.levels.values()]),
        bulk.asked,
        bulk.caller.user,
        "dry_run" if is_dry_run else "stopped" if bulk.stopped else "running" if bulk.ended_at is None else "completed",
        bulk.total,
        bulk.done,
        bulk.refused,
        bulk.skipped,
        [BulkRefusal(*each) for each in bulk.refusals],
        to_datetime(bulk.started_at),
        None if bulk.ended_at is None else to_datetime(bulk.ended_at),
    )
