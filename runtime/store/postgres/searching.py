"""Answers a `RunFilter` in SQL, and keeps the table `run_terms`, which lists runs by tag and by parent."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from ...durations import to_datetime
from ...model.records import Run
from ...model.search import Order, PagePosition, RunFilter, parent_term, tag_term
from ..batch import Change, Indexed, change_of
from ..checksums import decoder
from ..damage import UNREADABLE
from ..keys import digest, number
from .connections import SQL, DatabaseConnection

FILL_RUNS = 5000
NEARBY_PER_RUN = 30  # How many runs a first try looks at, for each that the page is to have.
LATEST = 253_402_300_799 * 10**6  # The last second that Python can show.
_CHANGED = "CASE WHEN status IN ('running', 'waiting') THEN started_at ELSE updated_at END"  # As in its index.
_HAS_TERM = "EXISTS (SELECT FROM run_terms t WHERE t.term = %(term{n})s AND t.serial = runs.serial OFFSET 0)"
_CONDITIONS = {
    "workflow": "workflow = %(workflow)s",
    "statuses": "status = ANY (%(statuses)s::text[])",
    "prefix": "id >= %(prefix)s AND id < %(prefix)s || repeat(chr(1114111), 51)",
    "since": "started_at >= %(since)s",
    "until": "started_at < %(until)s",
}

Statement = tuple[bytes, dict[str, Any]]


def _terms_of(run: Run | Indexed) -> set[str]:
    return {tag_term(*tag) for tag in (run.tags or {}).items()} | {parent_term(each.run) for each in run.parents}


def term_rows(change: Change) -> dict[bytes, dict[str, Any]]:
    """By identity, as `commit_batch` takes rows: one without a record is deleted."""
    old = _terms_of(change.before) if change.before else set()
    new, serial = set() if change.removed else _terms_of(change.run), change.run.serial
    return {
        digest(term)[:16] + number(serial): {"term": term, "serial": serial, "record": "" if term in new else None}
        for term in old ^ new
    }


async def fill_terms(connection: DatabaseConnection) -> None:
    """Format 1 names a run's parents only in its record. A damaged one is left for its next reader to report."""
    after, decode = 0, decoder(Run)
    while records := await connection.run(SQL["run_records"], (after, FILL_RUNS)):
        rows = []
        for after, record in records:  # noqa: B007
            with suppress(*UNREADABLE):
                found = term_rows(change_of(decode(record), new=True))
                rows += [row | {"identity": "\\x" + identity.hex()} for identity, row in found.items()]
        await connection.run(SQL["add_terms"], (msgspec.json.encode(rows).decode(),))


def searches(wanted: RunFilter, order: Order, after: PagePosition | None, limit: int) -> Iterator[Statement]:
    """Statements to try in turn. The page is that of the first which fills it, or else that of the last.

    The planner takes matches to be spread evenly over time, which those of an id, a parent or a start are not.
    """
    time, serial = after or (0, 0)
    params = {
        "limit": limit,
        "nearby": NEARBY_PER_RUN * limit,
        "time": to_datetime(min(time, LATEST)),
        "serial": serial,
    }
    params |= _params(wanted)
    is_by_change, has_range = order is Order.CHANGED, wanted.prefix or (wanted.since, wanted.until) != (None, None)

    def statement(name: str, conditions: list[str], serial: str = "serial") -> Statement:
        direction, beyond = ("ASC", ">") if order is Order.OLDEST else ("DESC", "<")
        by, rest = f"{serial} {direction}", f"{serial} {beyond} %(serial)s::bigint"
        if is_by_change:
            by, rest = f"{_CHANGED} DESC, {by}", f"({_CHANGED}, serial) < (%(time)s, %(serial)s::bigint)"
        return _statement(name, wanted, conditions, order=by, after=rest if after else "true"), params

    if is_by_change if wanted.terms else has_range and not is_by_change:
        yield statement("search_nearby", _on_runs(wanted) + [_HAS_TERM.format(n=n) for n in range(len(wanted.terms))])
    if wanted.terms or is_by_change:
        name = "search_and_sort" if wanted.terms and is_by_change else "search"
        yield statement(name, _on_runs(wanted) + _on_terms(wanted))
    else:
        yield statement("search_each_list", _on_runs(replace(wanted, workflow=None, statuses=())), "serial + 0")


def count(wanted: RunFilter) -> Statement:
    return _statement("count_matches", wanted, _on_runs(wanted) + _on_terms(wanted)), _params(wanted)


def _params(wanted: RunFilter) -> dict[str, Any]:
    return {
        "workflow": wanted.workflow,
        "statuses": [each.value for each in wanted.statuses] or None,
        "prefix": wanted.prefix,
        "since": None if wanted.since is None else to_datetime(wanted.since),
        "until": None if wanted.until is None else to_datetime(wanted.until),
        **{f"term{n}": term for n, term in enumerate(wanted.terms)},
    }


def _on_runs(wanted: RunFilter) -> list[str]:
    """Each set of filters has a statement of its own, so that its plan can use their indexes."""
    params = _params(wanted)
    return [condition for name, condition in _CONDITIONS.items() if params[name] is not None]


def _on_terms(wanted: RunFilter) -> list[str]:
    return [f"t{n}.term = %(term{n})s" for n in range(len(wanted.terms))]


def _statement(name: str, wanted: RunFilter, conditions: list[str], **parts: str) -> bytes:
    tables = "runs" + "".join(f" JOIN run_terms t{n} USING (serial)" for n in range(len(wanted.terms)))
    return SQL[name].decode().format(tables=tables, conditions=" AND ".join(conditions) or "true", **parts).encode()
