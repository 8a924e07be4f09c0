"""Which runs someone asks for, and in what order. Both stores answer this from their indexes."""

from __future__ import annotations

from enum import StrEnum
from typing import Protocol

from .records import Link, Record, Run
from .status import Status

PagePosition = tuple[int, int]  # Of a run in an order: a time, or 0 where the serial alone decides, and the serial.


class Searchable(Protocol):
    """What a filter asks of a run record."""

    id: str
    workflow: str
    status: Status
    started_at: int
    tags: dict[str, str] | None
    parents: tuple[Link, ...]


class RunFilter(Record):
    """A run must meet every condition that is given."""

    workflow: str | None = None
    statuses: tuple[Status, ...] = ()  # Any one of these.
    prefix: str | None = None  # Of the id.
    tags: tuple[tuple[str, str], ...] = ()
    parent: str | None = None
    since: int | None = None  # The run started at this time or later,
    until: int | None = None  # and before this one.

    def matches(self, run: Searchable) -> bool:
        return (
            self.workflow in (None, run.workflow)
            and (not self.statuses or run.status in self.statuses)
            and run.id.startswith(self.prefix or "")
            and (not self.tags or (run.tags or {}).items() >= set(self.tags))
            and (self.parent is None or any(parent.run == self.parent for parent in run.parents))
            and (self.since is None or run.started_at >= self.since)
            and (self.until is None or run.started_at < self.until)
        )

    @property
    def terms(self) -> list[str]:
        return [tag_term(*tag) for tag in self.tags] + ([] if self.parent is None else [parent_term(self.parent)])


class Order(StrEnum):
    NEWEST = "newest"
    OLDEST = "oldest"
    CHANGED = "changed"  # The run that ended, was blocked or was paused last comes first. Others count by their start.

    def position_of(self, run: Run) -> PagePosition:
        return (run.stopped_at or run.started_at) if self is Order.CHANGED else 0, run.serial


def tag_term(name: str, value: str) -> str:
    """A term is a text under which a store lists runs. Its first letter says what kind it is."""
    return f"t{name}:{value}"


def parent_term(id: str) -> str:
    return f"p{id}"


def from_terms(terms: list[str]) -> tuple[dict[str, str] | None, tuple[Link, ...]]:
    """The tags and the parents that a run is listed under, for when its record is damaged."""
    tags = {name: value for name, _, value in (term[1:].partition(":") for term in terms if term.startswith("t"))}
    return tags or None, tuple(Link(term[1:], b"", "", 0) for term in terms if term.startswith("p"))
