"""Cuts a history in two before a step, and makes the next history of the two parts. Nothing is changed here.

The next history has the entries up to the one that led the code to the step, then the input that has come since, and
the results of earlier operations that came after the cut. Its code is replayed up to the cut, and goes on from there.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter, itemgetter

from msgspec.structs import replace

from ..errors import Code, Rejected
from ..execution.inbox import STEP as SUBSCRIBE_STEP
from ..execution.kinds.table import HANDLERS
from ..model.backlog import PackedBacklog, pack_all
from ..model.entries import AnyEntry, Cancelled, Carried, Delivered, Finished, Now, Resumed, Signalled, Started, Updated
from ..model.journal import History, as_of, data_of, effective, only_time
from ..model.records import Checkpoint, KeptPart, Ref, Run, StepStatus

NAMED_STEPS = 10


@dataclass(slots=True)
class Cut:
    run: Run
    history: History  # Its journal is the effective one.
    step: Checkpoint | None  # None is the start.
    kept: list[Checkpoint]
    dropped: list[Checkpoint]

    @classmethod
    def before(cls, run: Run, history: History, step: Checkpoint | None) -> Cut:
        ordered = sorted(history.checkpoints.values(), key=attrgetter("position"))
        count = sum(each.position < (step.position if step else 0) for each in ordered)
        whole = History(effective(history.journal), history.checkpoints, history.blobs)
        return cls(run, whole, step, ordered[:count], ordered[count:])

    @property
    def entry(self) -> int:
        """The last entry that is kept, and the first that the code gets anew."""
        return self.step.issued if self.step else 0

    @property
    def splits_entry(self) -> bool:
        """Whether that entry has also led to operations that are kept, as in a `gather`."""
        return bool(self.kept) and self.kept[-1].issued == self.entry

    @property
    def started(self) -> Started:
        started = self.history.journal[0]
        assert isinstance(started, Started)
        return started

    @property
    def last_inbox(self) -> int:
        """The number of the last subscription from before the cut, also in the histories before `continue_as_new`."""
        inherited = (self.started.invocations or {}).get(SUBSCRIBE_STEP, 0)
        return max([inherited, *(each.invocation for each in self.kept if each.step == SUBSCRIBE_STEP)])

    def record_at_cut(self) -> Run:
        """The run record with which the code can be replayed up to the cut."""
        run, entry = self.run, self.entry
        patches = {name: since for name, since in (run.patches or {}).items() if since < entry + self.splits_entry}
        return replace(
            run,
            activated=entry,
            closing=True,  # `run` may have ended by then, if the step is another task's clean-up. The replay will tell.
            patches=patches or None,
            passed_on=tuple((first, min(last, entry), read) for first, last, read in run.passed_on if first <= entry),
            cancelling=any(isinstance(each, Cancelled) for each in self.history.journal[: entry + 1]),
            progress=None,
        )

    def kept_parts(self) -> tuple[KeptPart, ...]:
        run, parts = self.run, list[KeptPart]()
        end, last_inbox = self.step.position if self.step else 0, self.last_inbox
        for part in (*run.kept_parts, KeptPart(run.nonce, end, last_inbox)):
            if min(part.end, end) > (parts[-1].end if parts else 0):
                parts.append(KeptPart(part.nonce, min(part.end, end), min(part.last_inbox, last_inbox)))
        return tuple(parts)

    def uuid_seeds(self, nonce: bytes) -> dict[int, bytes] | None:
        """Code that uses a UUID as its own idempotency key must get a new one too."""
        first = self.entry + self.splits_entry
        kept = {n: seed for n, seed in (self.run.uuid_seeds or {}).items() if n < first}
        return kept | {first: nonce} if self.step else None

    def next_history(self, now: Now, *, only_unread: bool = False) -> History:
        """It shares no entry or checkpoint that the engine may change."""
        journal = [_settled(entry) for entry in self.history.journal[: self.entry + 1]]
        if self.step is None:
            journal[0] = as_of(journal[0], now)
        elif not self.splits_entry:
            journal[-1].attempt = now[2]
            last = journal[-1]
            if isinstance(last, Finished) and HANDLERS[self.history.checkpoints[last.ref].kind].repeats_success:
                journal[-1] = only_time(last)  # The lock is taken anew, with a new slot and token.
        checkpoints, outcomes = self._carry_checkpoints(journal, now)
        blobs = dict(self.history.blobs)
        inputs = list(self._inputs())
        inputs = self._unread(inputs) if only_unread else inputs
        journal += self._for_later_inboxes(inputs, now, blobs)
        later = [pair for pair in inputs if not self._is_for_later_inbox(pair[1])] + outcomes
        journal += [replace(as_of(entry, now), overtakes=0) for _, entry in sorted(later, key=itemgetter(0))]
        return History(journal, checkpoints, blobs)

    def _carry_checkpoints(
        self, prefix: list[AnyEntry], now: Now
    ) -> tuple[dict[Ref, Checkpoint], list[tuple[int, AnyEntry]]]:
        """An earlier operation that was open at the cut keeps a success, and is otherwise taken up again."""
        journal = self.history.journal
        settled = {each.ref for each in prefix if isinstance(each, Finished)}
        ends = {each.ref: n for n, each in enumerate(journal) if isinstance(each, Finished)}
        checkpoints: dict[Ref, Checkpoint] = {}
        outcomes: list[tuple[int, AnyEntry]] = []
        for old in self.kept:
            ref, handler = old.ref, HANDLERS[old.kind]
            checkpoint = checkpoints[ref] = replace(old)
            if ref in settled or old.position < 0:
                continue
            if old.status is StepStatus.PENDING and not old.parked and handler.is_irrevocable:
                checkpoint.status, checkpoint.completed_at = StepStatus.COMPLETED, now[0]  # It is on its way.
            if checkpoint.status is StepStatus.COMPLETED and not handler.holds:
                outcomes.append((ends.get(ref, len(journal)), Finished(*now, *ref)))
            else:
                checkpoint.status, checkpoint.parked, checkpoint.failures = StepStatus.PENDING, True, 0
                checkpoint.output = checkpoint.error = checkpoint.completed_at = checkpoint.queue = None
        return checkpoints, outcomes

    def _inputs(self) -> Iterator[tuple[int, AnyEntry]]:
        """The signals, updates and messages since the cut, but for those that have gone on to a trigger's next run."""
        run, first = self.run, self.entry + 1
        for n, entry in enumerate(self.history.journal[first:], first):
            if isinstance(entry, Signalled) and not entry.was_passed_on(run, n):
                yield n, entry
            elif isinstance(entry, Delivered):
                # The answer to an old request must not answer a new one. If it is unread, it is reported as such.
                if not (self._is_for_later_inbox(entry) and self._inbox_of(entry).for_one and n < run.activated):
                    yield n, entry
            elif isinstance(entry, Carried) and (count := entry.count_for(run, n)):
                yield n, replace(entry, end=self._backlog(entry, count).end, count=count)

    def _unread(self, inputs: list[tuple[int, AnyEntry]]) -> list[tuple[int, AnyEntry]]:
        """Each queue is read in order, so its unread input is its last. Past the named queues, all counts as unread."""
        run, unread = self.run, list[tuple[int, AnyEntry]]()
        left = Counter({(each.kind, each.name): each.count for each in run.leftovers})
        named, subjects = set(left), {each.subject for each in run.requests}
        for n, entry in reversed(self._as_queued(inputs)):
            queue, size = self._queue_of(entry), entry.count if isinstance(entry, Carried) else 1
            if isinstance(entry, Updated):
                count = int(n >= run.activated or entry.subject in subjects)
            elif n >= run.activated or (queue not in named and (queue[0], None) in named):
                count = size
            else:
                count = min(size, left[queue])
                left[queue] -= count
            if count and isinstance(entry, Carried):
                entry = replace(entry, start=self._backlog(entry, size).without(size - count).start, count=count)
            unread += [(n, entry)] * bool(count)
        return sorted(unread, key=itemgetter(0))

    def _as_queued(self, inputs: list[tuple[int, AnyEntry]]) -> list[tuple[int, AnyEntry]]:
        """Queue by queue, in the order in which the code got them."""
        queues: defaultdict[object, list[tuple[int, AnyEntry]]] = defaultdict(list)
        for n, entry in inputs:
            queue = queues[self._queue_of(entry)]
            queue.insert(max(len(queue) - entry.overtakes, 0), (n, entry))
        return [each for queue in queues.values() for each in queue]

    def _queue_of(self, entry: AnyEntry) -> tuple[str, str | None]:
        if isinstance(entry, Carried) and entry.inbox:
            return "message", entry.inbox[0]
        if isinstance(entry, Signalled):
            return "signal", entry.name
        assert isinstance(entry, Delivered | Carried)
        queue = entry.invocation if isinstance(entry, Delivered) else entry.queue
        if isinstance(queue, str):
            return "signal", queue
        checkpoint = self.history.checkpoints.get((SUBSCRIBE_STEP, queue))
        inherited = (each.filter for each in self.run.inherited if each.invocation == queue)
        return "message", checkpoint.target if checkpoint else next(inherited, None)

    def _backlog(self, entry: Carried, count: int) -> PackedBacklog:
        return PackedBacklog.of(entry, self.history.blobs[entry.blob.hash], count)

    def _is_for_later_inbox(self, entry: AnyEntry) -> bool:
        if not isinstance(entry, Delivered):
            return isinstance(entry, Carried) and entry.inbox is not None
        checkpoint = self.history.checkpoints.get((SUBSCRIBE_STEP, entry.invocation))
        return checkpoint is not None and checkpoint.position >= (self.step.position if self.step else 0)

    def _inbox_of(self, entry: Delivered) -> Checkpoint:
        return self.history.checkpoints[SUBSCRIBE_STEP, entry.invocation]

    def _for_later_inboxes(
        self, inputs: list[tuple[int, AnyEntry]], now: Now, blobs: dict[bytes, bytes]
    ) -> Iterator[AnyEntry]:
        """The messages of inboxes that the code has yet to open again, which wait for the first like them."""
        messages: defaultdict[tuple[str, bytes], list[Delivered]] = defaultdict(list)
        first = self.last_inbox + 1
        for entry in (entry for _, entry in inputs if self._is_for_later_inbox(entry)):
            if isinstance(entry, Carried):
                yield as_of(replace(entry, queue=first), now)
            elif isinstance(entry, Delivered):
                inbox = self._inbox_of(entry)
                identity = b"" if inbox.for_one else inbox.input_hash
                messages[inbox.target or "", identity].append(replace(entry, payload=data_of(entry.payload, blobs)))
        for wanted, entries in messages.items():
            for backlog in pack_all(entries):
                blobs[backlog.hash] = backlog.data
                yield as_of(replace(backlog.entry(now, first), inbox=wanted), now)


def find_step(run: Run, history: History, name: str, invocation: int | None) -> Checkpoint:
    own = sorted((each for each in history.checkpoints.values() if each.position >= 0), key=attrgetter("position"))
    calls = [each for each in own if each.step == name]
    if not calls:
        names = list(dict.fromkeys(each.step for each in own))
        listed = ", ".join(map(repr, names[:NAMED_STEPS])) + ", …" * (len(names) > NAMED_STEPS)
        raise Rejected(Code.CONFLICT, f"run {run.id} has no step {name!r:.300}; it has {listed or 'none yet'}")
    found = [each for each in calls if invocation in (None, each.invocation)]
    if len(found) != 1:
        first, last = calls[0].invocation, calls[-1].invocation
        has = f"only the invocation {first}" if first == last else f"the invocations {first} to {last}"
        raise Rejected(Code.CONFLICT, f'run {run.id} has {has} of step {name!r}; name one with "invocation"')
    return found[0]


def _settled(entry: AnyEntry) -> AnyEntry:
    """A copy that no longer changes the meaning of earlier entries, since those are effective ones already."""
    return replace(entry, since=None, pause=None) if isinstance(entry, Resumed) else replace(entry)
