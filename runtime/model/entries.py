"""The entries of a run's journal: all that its code was given, in order. records/ says how they are stored."""

from __future__ import annotations

from ..structs import often_assigned
from ..values.failures import Failure
from .records import Blob, Caller, Cost, MessageProperties, Record, Ref, Run, Value

Now = tuple[int, int, int]  # The first fields of an entry.


class Timing(Record, kw_only=True):
    """The last fields of each entry: the steady times up to which it fires timers, where None means the entry's own
    time, and the run's cost.

    The fields are keyword-only, which puts them after the fields of each kind of entry.
    """

    heard: int | None = None  # The limit while the run awaits outside input.
    settled: int | None = None  # The limit at any other time.
    arrived: int | None = None  # A signal or message came after this time, so it waits for the timers due by then.
    overtakes: int = 0  # How many late ones of its queue this signal or message has gone ahead of.
    cost: Cost | None = None  # The run's total, if that may differ from what its code last saw.


class Entry(Timing):
    """Every entry first moves the run's clock on, which fires the timers that have fallen due."""

    at: int
    steady: int
    attempt: int


class Started(Entry, tag="started"):
    input: Value
    caller: Caller
    timeout: int | None = None
    invocations: dict[str, int] | None = None  # Carried over by `continue_as_new`.
    tags: dict[str, str] | None = None  # Those that the code begins with.


class Ticked(Entry, tag="ticked"):
    pass


@often_assigned
class Finished(Entry, tag="finished"):
    step: str
    invocation: int
    cancelled: bool = False
    error: Failure | None = None  # For readers, since a resume clears the checkpoint's.

    @property
    def ref(self) -> Ref:
        return self.step, self.invocation


class BackedOff(Entry, tag="backed_off"):
    step: str
    invocation: int
    due: int
    error: Failure


class Signalled(Entry, tag="signalled"):
    name: str
    value: Value
    caller: Caller
    hops: int | None = None  # The length of the chain of triggers, if a trigger sent it.

    def was_passed_on(self, run: Run, n: int) -> bool:
        """Whether the run failed and left this entry `n` to the next, so that it must not read it after a resume."""
        return self.hops is not None and any(first <= n <= last for first, last, _ in run.passed_on)


class Updated(Signalled, tag="updated"):
    """An update is a signal whose handler replies."""

    subject: str = ""  # Of the `OpenRequest`s that await the reply.


class Delivered(Entry, tag="delivered"):
    invocation: int  # Of the subscription.
    topic: str
    payload: Value
    retained: bool
    # The message was stored while the run could not execute, and its `where` has refused it since.
    refused: bool = False
    properties: MessageProperties | None = None
    sender: Caller | None = None  # Of a live message. It keeps each client's input in order.


class Carried(Entry, tag="carried"):
    """Many signals of one name, or messages of one subscription, that an earlier history has left; see `backlog`."""

    queue: str | int  # The signals' name, or the subscription's invocation.
    blob: Blob
    start: int
    end: int
    count: int
    from_trigger: bool
    accepted_by: bytes | None  # Marks a `where` that cannot see a run's state, and has let all of these in.
    # After a rerun: the filter and input hash of the inbox that they wait for, whose number is `queue` or more.
    inbox: tuple[str, bytes] | None = None

    def count_for(self, run: Run, n: int) -> int:
        """How many of this entry `n` the run may read. It has left the others to the next run."""
        passed_on = run.passed_on if self.from_trigger else ()
        return min([self.count, *(kept if n == first else 0 for first, last, kept in passed_on if first <= n <= last)])


class Cancelled(Entry, tag="cancelled"):
    caller: Caller
    force: bool


class Rewind(Record):
    """How the resume of an ended run changes the meaning of earlier entries, which stay as they are."""

    withdrawn: tuple[int, ...]  # These entries only move the clock now.
    timers_wait_from: int  # From this entry until the resume, no timer fires. Open timeouts then begin anew.


class Resumed(Entry, tag="resumed"):
    caller: Caller
    error: Failure | None = None  # What had stopped the run.
    since: int | None = None  # The first entry that the code gets in this attempt.
    rewind: Rewind | None = None
    reason: str | None = None
    pause: int | None = None  # The `Paused` entry, if this ends a pause.


class Paused(Entry, tag="paused"):
    caller: Caller
    reason: str | None
    length: int = 0  # By how much it puts off the open timeouts. Only the resume tells.


class Reran(Entry, tag="reran"):
    """Follows all that a rerun has taken over from the history with this number. Open timeouts begin anew."""

    caller: Caller
    reason: str | None
    step: str | None
    invocation: int | None
    history: int
    since: int = 0  # The steady time to which the run went back. Its sleeps have what was left of them then.


class Proceeded(Entry, tag="proceeded"):
    """A rerun has had to wait, and goes on. The entries from `since` on count as having come only now."""

    since: int


AnyEntry = (
    Started
    | Ticked
    | Finished
    | BackedOff
    | Signalled
    | Updated
    | Delivered
    | Carried
    | Cancelled
    | Resumed
    | Paused
    | Reran
    | Proceeded
)
