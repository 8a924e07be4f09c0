"""Confines a damaged record, or a fault of the engine's own, to one run, and tells the operator.

A run is blocked when its history or record turns out to be damaged (see `runs` and `driver`). A damaged row does not
say whose it was, so the unfinished runs are searched for its owner, and the row is deleted.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

from ..commit.participant import Handlers, Participant
from ..errors import Rejected, StoreError, printable
from ..execution.kinds.table import HANDLERS
from ..model.bulk import Bulk, address_of
from ..model.messages import ContinueBulk, EngineMessage, Fault, Job, Lost, Release, Repeat, Wake, WithdrawTask
from ..model.records import Kind, LockRequest, Row, Run, Status, StepStatus, Subscription
from ..model.rows import DeferredMessage, Held, RetainedRead, StoredMessage
from ..model.tasks import QueuedTask, TaskLease, TaskQueue
from ..model.transitions import Transition, allows
from ..store.batch import Batch
from ..store.damage import DAMAGED_RECORD, Finding, Quarantined, failure_for
from ..store.keys import digest, identity_key
from ..values.failures import Failure
from .component import RunComponent
from .queue_repair import QUEUE_ROWS, queue_repairs

PAGE = 256
NAMED = 5  # How many damaged records the health check names.
STORE_RETRY_SECONDS = 1


@dataclass(eq=False)
class Containment(RunComponent, Participant):
    def __post_init__(self) -> None:
        self._store = self._commits.store
        self._searches: dict[Finding, asyncio.Task[None]] = {}
        self._woken: set[str] = set()

    def handlers(self) -> Handlers:
        return {Fault: self._block_for_fault, Lost: self._block_for_loss, Repeat: self._repeat}

    def open(self) -> None:
        """Call once the commit loop runs."""
        self._store.findings.listeners.append(self._notice)
        for finding in self._store.findings.kept:
            self._notice(finding)

    def close(self) -> None:
        self._store.findings.listeners.clear()
        for search in self._searches.values():
            search.cancel()

    async def damage(self) -> str | None:
        """What is known to be damaged: in runs that are blocked by it, and in what this process has read."""
        blocked = await self._store.rows(Quarantined)
        ids, serials = {row.run for row in blocked}, {row.serial for row in blocked}
        found = [f"run {row.run!r} is blocked" for row in blocked]
        found += [each.what for each in self._store.findings.kept if each.serial not in serials and each.run not in ids]
        if not found:
            return None
        more = f", and {len(found) - NAMED:,} more" if len(found) > NAMED else ""
        return printable(f"the store has damaged records: {', '.join(found[:NAMED])}{more}")

    async def batch_sealing(self, batch: Batch) -> None:
        """A row for each run that damage has blocked, so that health tells of it on all nodes and after a restart."""
        blocked = Status.BLOCKED
        for change in batch.changes:
            run, before = change.run, change.before
            if run.status is blocked and not change.removed:
                if run.error and run.error.type == DAMAGED_RECORD and not await self._commits.row(Quarantined, run.id):
                    batch.put(Quarantined(run.id, run.serial))
            elif before is not None and (before.status is blocked or run.damage):
                batch.delete(Quarantined(run.id, run.serial))

    def batch_committed(self, batch: Batch) -> None:
        findings = self._store.findings
        for change in batch.changes if findings.kept else ():
            unblocked = (
                change.before and change.before.status is Status.BLOCKED and change.run.status is not Status.BLOCKED
            )
            if change.removed or unblocked or change.run.status is Status.CANCELLED:
                findings.forget(change.run.serial)

    committed_elsewhere = batch_committed

    def _notice(self, finding: Finding) -> None:
        if finding.run is not None and finding.run not in self._woken:
            self._woken.add(finding.run)  # The run's node replaces its record when it loads it.
            self._commits.submit(self._commits.posting(Wake(finding.run)), lambda _: self._woken.clear())
        elif finding.row and (finding not in self._searches or self._searches[finding].done()):
            self._searches[finding] = asyncio.create_task(self._search(*finding.row), name="mqttflow-containment")

    async def _block_for_fault(self, fault: Fault) -> None:
        loaded = await self._runs.find(fault.id)
        if loaded and loaded.run.ended is None and loaded.run.status is not Status.BLOCKED:
            why = "The engine failed while it worked on this run. The server's log has the cause; mend it, then resume."
            self._driver.block(loaded, Failure("InternalError", why, ""))

    async def _block_for_loss(self, lost: Lost) -> None:
        loaded = await self._runs.find(lost.id)
        if loaded is None or loaded.run.nonce != lost.nonce or not allows(loaded.run, Transition.BLOCK):
            return
        if lost.lock is not None:  # Only the run's code knows whether it has let go of that lock since.
            execution = await self._driver.wake(loaded)
            held = (each.checkpoint for each in execution.operations.held.values()) if execution else ()
            if not any(each.ref == lost.lock for each in held):
                return
        self._driver.block(loaded, failure_for(lost.what))
        loaded.run.damage = lost.what

    async def _repeat(self, repeat: Repeat) -> None:
        loaded = await self._runs.find(repeat.id)
        if loaded and (execution := await self._driver.wake(loaded)):
            for operation in list(execution.operations.pending.values()):
                if operation.handler.is_repeatable:
                    self._driver.repeat(loaded, operation)

    async def _awaits_an_answer(self, run: Run) -> bool:
        checkpoints = (await self._store.history(run.serial)).checkpoints.values()
        return any(each.status is StepStatus.PENDING and HANDLERS[each.kind].is_repeatable for each in checkpoints)

    async def _search(self, kind: type[Row], key: bytes) -> None:
        while True:
            try:
                await self._commits.ask(Job(partial(self._delete, kind, key, await self._messages_for(kind, key))))
                return
            except Rejected:
                return  # The commit loop has logged the cause.
            except StoreError:
                await asyncio.sleep(STORE_RETRY_SECONDS)

    async def _delete(self, kind: type[Row], key: bytes, messages: list[EngineMessage]) -> None:
        """Delete a damaged row, unless a sound one has taken its key since."""
        await self._commits.posting(*messages).work()
        batch = self._commits.batch
        written = any(table is kind and identity_key(identity) == key for table, identity in batch.rows)
        if kind is not StoredMessage and not written and not await self._store.rows(kind, key):
            batch.rows[kind, (key,)] = None

    async def _messages_for(self, kind: type[Row], key: bytes) -> list[EngineMessage]:
        if kind is StoredMessage or kind is DeferredMessage:
            repeats = [Repeat(run.id) async for run in self._unfinished() if await self._awaits_an_answer(run)]
            repairs = await queue_repairs(self._store, self._unfinished())
            bulks = [
                ContinueBulk(address_of(each.id), each.id, each.next_page) for each in await self._store.rows(Bulk)
            ]
            return [*await self._release_orphaned_locks(), *repeats, *repairs, *await self._requeue_tasks(), *bulks]
        if kind in (QueuedTask, TaskLease, TaskQueue):
            # A lease may have held back the release of a lock, or of a place under a limit.
            repairs = await queue_repairs(self._store, self._unfinished()) if kind is TaskLease else []
            return [*await self._requeue_tasks(), *await self._release_orphaned_locks(), *repairs]
        if kind in QUEUE_ROWS:
            return await queue_repairs(self._store, self._unfinished())
        messages: list[EngineMessage] = []
        if kind is Subscription:
            async for run in self._unfinished():
                nonces = (run.nonce, *(part.nonce for part in run.kept_parts))
                if key[:-8] in nonces or key in (identity_key(each.identity) for each in run.inherited):
                    messages.append(Lost(run.id, run.nonce, "a subscription of this run"))
        elif kind is RetainedRead:
            messages = [Repeat(run.id) async for run in self._unfinished() if key[:-8] == run.nonce]
        elif kind is Held:
            messages = [Wake(run.id) async for run in self._unfinished() if digest(run.id) == key]
        elif kind is LockRequest:
            known = {request.holder for request in await self._store.rows(LockRequest, key[:-8])}
            async for run in self._unfinished():
                for ref, each in (await self._store.history(run.serial)).checkpoints.items():
                    if each.kind is Kind.LOCK and digest(each.target or "") == key[:-8] and run.link(each) not in known:
                        messages.append(
                            Lost(run.id, run.nonce, f"this run's request for the lock {each.target!r}", ref)
                        )
        return messages

    async def _requeue_tasks(self) -> list[EngineMessage]:
        """Each task that no worker holds begins another attempt, whether or not its row is still there."""
        return [
            WithdrawTask.of(run, checkpoint, if_waiting=True)
            async for run in self._unfinished()
            for checkpoint in (await self._store.history(run.serial)).checkpoints.values()
            if checkpoint.queue is not None
        ]

    async def _release_orphaned_locks(self) -> list[EngineMessage]:
        """A lost message may have been the one that frees a lock, for which other runs would wait for ever."""
        requests = await self._store.rows(LockRequest)
        holders = await self._store.find_runs({request.holder.run for request in requests})
        deferred = {row.run for row in await self._store.rows(DeferredMessage)}
        alive = {run.nonce for run in holders.values() if run.ended is None or run.id in deferred}
        return [Release(request.lock, request.holder) for request in requests if request.holder.nonce not in alive]

    async def _unfinished(self) -> AsyncIterator[Run]:
        """The unfinished runs, read as one list: a run that moved between the lists of two statuses would be missed."""
        async for page in self._store.run_pages(PAGE):
            for run in page:
                if run.ended is None:
                    yield run
            await asyncio.sleep(0)
