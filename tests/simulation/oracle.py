"""Checks the promises against what is really in the store, at the moment that each thing is seen."""

import json
from collections import Counter, defaultdict
from contextlib import contextmanager

from mqttflow.runtime.api.tables import ReadOnlyTables
from mqttflow.runtime.commit.queue import decode_message
from mqttflow.runtime.model.entries import Delivered
from mqttflow.runtime.model.messages import Deliver, Unlisten
from mqttflow.runtime.model.records import Kind, LockRequest, Status, StepStatus, Subscription
from mqttflow.runtime.model.reruns import EarlierHistory
from mqttflow.runtime.model.rows import DeferredMessage, Held, Outgoing, Rejection, StoredMessage
from mqttflow.runtime.values.cbor import decode

from .programs import SLOTS
from .virtual_time import at_once


class Oracle:
    def __init__(self):
        self.store = None
        self.violations = []
        self.accepted_starts = set()
        self.accepted_signals = defaultdict(list)
        self.life = 0
        self.commits = 0
        self.commit_readers = []
        self.results = {}  # By id: the result events that a subscriber finds at the end.
        self._outbox = set()
        self._sent_in = {}
        self._first_execution = {}
        self._uncommitted = {}
        self._histories = defaultdict(dict)  # By run: its nonces, in order.
        self._on_commit = []
        self._executor = set()
        self._tokens = {}
        self._holders = defaultdict(Counter)
        self._seq = {}

    def check(self, holds, violation):
        if not holds:
            self.violations.append(violation)

    def died(self):
        self.store = None
        self.life += 1
        self._executor, self._holders = set(), defaultdict(Counter)

    def run(self, id):
        return at_once(self.store.find_run(id))

    def runs(self):
        return at_once(self.store.list_runs(limit=10_000))

    def history(self, run):
        return at_once(self.store.history(run.serial))

    def rows(self, table):
        return at_once(self.store.rows(table))

    def has_signal(self, id, name, key):
        run = self.run(id)
        return run and run.keys_serial and at_once(self.store.has_signal_key(run.keys_serial, f"{name}/{key}"))

    def refusals(self, *topics):
        return sum(rejection.count for rejection in self.rows(Rejection) if rejection.topic in topics)

    def unread(self, id, kind, name=None):
        """How many signals or messages the run's result event reports."""
        unread = self.results.get(id, {}).get("unread", ())
        return sum(each["count"] for each in unread if each["kind"] == kind and name in (None, each["name"]))

    # An acknowledgement means that it is on disk.

    def start_accepted(self, id):
        self.accepted_starts.add(id)
        self.check(self.run(id), f"acknowledged before the commit: start of {id}")

    def signal_accepted(self, id, name, value):
        self.accepted_signals[id].append(value)
        self.check(self.has_signal(id, name, value), f"acknowledged before the commit: signal {value} to {id}")

    def message_acknowledged(self, payload, listening):
        stored = [decode_message(row.message) for row in self.rows(StoredMessage)]
        on_its_way = {each.id for each in stored if isinstance(each, Deliver) and each.payload == payload}
        closed = {(each.nonce, each.invocation) for each in stored if isinstance(each, Unlisten)}
        for subscription in self.rows(Subscription):
            is_open = subscription in listening and (subscription.nonce, subscription.invocation) not in closed
            if is_open and subscription.run not in on_its_way:
                journal = self.history(self.run(subscription.run)).journal
                arrived = any(isinstance(entry, Delivered) and entry.payload == payload for entry in journal)
                accounted = arrived or self.refusals(subscription.filter)
                self.check(accounted, f"acknowledged but lost: message {payload} for {subscription.run}")

    # Nothing is seen before it is durable.

    def event(self, topic, payload, retained):
        if self.store and payload and retained:
            event = json.loads(payload)
            run = self.run(event["id"])
            self.check(run and run.seq >= event["seq"], f"seen before its commit: {topic}")
            self.check(event["seq"] > self._seq.get(event["id"], 0), f"seq did not grow: {topic}")
            self._seq[event["id"]] = event["seq"]

    def on_commit(self, callback):
        """Call it if the open batch is committed."""
        self._on_commit.append(callback)

    def rolled_back(self):
        self._uncommitted.clear()
        self._on_commit.clear()

    def committed(self, batch):
        self.commits += 1
        self._check_grants(batch)
        for read in self.commit_readers:
            read(batch)
        self._first_execution.update(self._uncommitted)
        self._uncommitted.clear()
        while self._on_commit:
            self._on_commit.pop(0)()
        self._outbox.update((row.topic, row.payload) for row in batch.rows.values() if isinstance(row, Outgoing))

    def _check_grants(self, batch):
        """Tokens grow, and nobody passes a waiter from an earlier commit who should go first."""
        written = {key: row for (table, key), row in batch.rows.items() if table is LockRequest}
        for grant in sorted((row for row in written.values() if row and row.granted), key=lambda row: row.token):
            self.check(grant.token > self._tokens.get(grant.lock, 0), f"a token did not grow: {grant}")
            self.check(0 <= grant.slot < grant.slots, f"no such slot: {grant}")
            self._tokens[grant.lock] = grant.token
            for other in self.rows(LockRequest):
                if (
                    other.lock == grant.lock
                    and not other.granted
                    and other.slot is None
                    and other.identity not in written
                ):
                    self.check((-other.priority, other.n) > (-grant.priority, grant.n), f"{grant} passed {other}")

    def published(self, outgoing):
        self.check(outgoing in self.rows(Outgoing), f"seen before its commit: publish on {outgoing.topic}")
        sent = (outgoing.topic, outgoing.payload)
        # A rerun in the middle of an entry may repeat a payload, but not from the same row.
        sending = (self.life, outgoing.n if self.rows(EarlierHistory) else None)
        self.check(self._sent_in.get(sent) != sending, "published twice without a crash")
        self._sent_in[sent] = sending

    # A completed step never runs again, and no two bodies overlap that must not.

    @contextmanager
    def body(self, id, memo, lock):
        if self.store:
            run = self.run(id)
            checkpoints = self.history(run).checkpoints.values() if run else ()
            status = [each.status for each in checkpoints if run.idempotency_key(each) == memo.idempotency_key]
            self.check(status, f"seen before its commit: a step body of {id}")
            self.check(StepStatus.COMPLETED not in status, f"a completed step of {id} ran again")
        holders = self._holders[lock[0]] if lock else Counter()
        holders[lock] += 1
        self.check(not lock or len(+holders) <= SLOTS[lock[0]], f"too many holders of the lock {lock}")
        slots = [slot for _, _, slot in +holders] if lock else []
        self.check(len(set(slots)) == len(slots), f"two holders of one slot: {lock}")
        try:
            with self._alone(memo.idempotency_key):
                yield
        finally:
            holders[lock] -= 1

    def shared_body(self, key):
        self.check(not self.store or at_once(self.store.shared(key)) is None, f"the completed step {key} ran again")
        return self._alone(key)

    @contextmanager
    def _alone(self, key):
        bodies = self._executor
        self.check(key not in bodies, f"two attempts of {key} overlapped")
        bodies.add(key)
        try:
            yield
        finally:
            bodies.discard(key)

    # Replay equals the first execution.

    def observed(self, state, n, seen):
        place = (state.run.nonce, n)
        self._histories[state.run.id][state.run.nonce] = None
        if state.replaying:
            # What a rerun has kept was first executed by an earlier history.
            nonces = list(self._histories[state.run.id])
            earlier = nonces[: nonces.index(state.run.nonce)] if state.run.histories else []
            places = [place] + [(nonce, n) for nonce in reversed(earlier)]
            first = next(
                filter(None, (self._uncommitted.get(each) or self._first_execution.get(each) for each in places)), None
            )
            self.check(first == (state.entry, seen), f"replay saw {seen}, and the first execution {first}")
        else:
            self._uncommitted[place] = (state.entry, seen)

    # At the end.

    def audit(self):
        runs = {run.id: run for run in self.runs()}
        self.check(self.accepted_starts <= runs.keys(), "acknowledged but lost: a start")
        counts = {record["id"]: record for record in ReadOnlyTables(self.store.tables).Counts.scan()}
        total = counts.pop("total", {"n": 0})["n"]
        self.check(total == len(counts), f"{len(counts)} atomic steps counted {total} times")
        self.check(not any(record["fails"] for record in counts.values()), "an atomic step that raised has written")
        for run in runs.values():
            self.check(run.ended is not None, f"{run.id} never ended: {run.status} {run.waiting_for} {run.error}")
            self._audit_checkpoints(run, counts)
            if run.status is Status.COMPLETED and run.workflow == "Program":
                taken, accepted = decode(run.result), self.accepted_signals[run.id]
                for name in {value[0] for value in taken + accepted}:
                    ours, theirs = ([value for value in each if value[0] == name] for each in (taken, accepted))
                    accounted = ours == theirs[: len(ours)] and len(theirs) - len(ours) == self.unread(
                        run.id, "signal", name
                    )
                    self.check(accounted, f"{run.id} took the signals {ours}, and {theirs} were acknowledged")
        self.check(self._outbox <= self._sent_in.keys(), "committed but lost: a publish")
        for table in (LockRequest, Subscription, StoredMessage, DeferredMessage, Outgoing, Held):
            self.check(not self.rows(table), f"left behind: {self.rows(table)}")
        self.check(not at_once(self.store.timers(wall=False, limit=1)), "left behind: a timer")

    def _audit_checkpoints(self, run, counts):
        for checkpoint in self.history(run).checkpoints.values():
            done = checkpoint.status is StepStatus.COMPLETED
            self.check(run.ended is None or checkpoint.status is not StepStatus.PENDING, f"{run.id} left one pending")
            if checkpoint.kind is Kind.ATOMIC:
                times = counts.get(run.idempotency_key(checkpoint), {"n": 0})["n"]
                self.check(times == done, f"an atomic step of {run.id} is {checkpoint.status} and counted {times}")
