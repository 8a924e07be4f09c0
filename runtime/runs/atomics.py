"""Runs atomic bodies inside a batch, so that their table writes and their checkpoint are one commit."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from ..api.overlay import Overlay, TableReader, Writes
from ..api.tables import Transaction
from ..errors import UsageError
from ..model.messages import CANCELLED, Finish, Job, Spent
from ..sandbox.watchdog import Stalled, Watchdog
from ..steps.attempt import Attempt
from ..steps.log_fields import CURRENT
from ..steps.outages import WatchedReader
from ..values import failures
from ..values.cbor import encode
from ..values.failures import Failure
from ..values.hashing import copied
from .component import RunComponent
from .outcomes import Outcomes

T = TypeVar("T")


@dataclass(eq=False)
class Atomics(RunComponent):
    _outcomes: Outcomes
    _new_id: Callable[[], str]

    def __post_init__(self) -> None:
        watchdog = self._runner.watchdog
        # A watchdog of a thread may have to be abandoned with that thread, so it cannot be the runner's.
        self._watchdog = Watchdog(watchdog.seconds) if self._commits.store.remote else watchdog
        self._writes: Writes | None = None  # Those of the open batch.

    def submit(self, attempt: Attempt) -> None:
        self._commits.submit(Job(partial(self._perform, attempt), None, attempt.run.id))

    def close(self) -> None:
        if self._commits.store.remote:
            self._watchdog.close()

    async def transaction(self, body: Callable[[Transaction], T]) -> T:
        """A transaction of the host program's own."""
        outcome: tuple[T, BaseException | None] = await self._commits.ask(Job(partial(self._transact, body, _plain)))
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    async def _perform(self, attempt: Attempt) -> None:
        if not self._executor.is_current(attempt):
            return
        run, checkpoint, limits = attempt.run, attempt.checkpoint, self._executor.limits
        loaded = await self._runs.find(run.id)
        finish = Finish(run.id, run.nonce, checkpoint.step, checkpoint.invocation, error=CANCELLED)
        if loaded and loaded.run.nonce == finish.nonce and loaded.run.ended is None and not attempt.cancelled:
            if attempt.stale and not await self._driver.renew(loaded, attempt):
                self._executor.complete(finish)
                return
            arguments = attempt.call.args

            def body(txn: Transaction) -> Any:
                # Copy the arguments, since the body runs again if the commit fails.
                attempt.call.args = copied(arguments, limits)
                outside = CURRENT.set(attempt.log_fields())
                try:
                    return attempt.bound(txn)()
                finally:
                    CURRENT.reset(outside)
                    attempt.call.args = arguments

            finish.output, error = await self._transact(body, lambda value: encode(_plain(value), limits))
            if attempt.reader and attempt.reader.outage:
                raise attempt.reader.outage
            finish.cost = attempt.meter.take() if attempt.meter else None
            if isinstance(error, Stalled):
                self._executor.complete(finish)
                if finish.cost:
                    self._commits.post(Spent.of(run.link(checkpoint), finish.cost))
                why = (
                    f"atomic {finish.step!r} held up all commits for 2 s, at {error.where}. Do less in it, then resume."
                )
                self._driver.block(loaded, Failure("Stalled", why, ""))
                return
            finish.error = None if error is None else failures.record(error, limits)
        await self._outcomes.finish(finish)

    async def _transact(
        self, body: Callable[[Transaction], Any], convert: Callable[[Any], Any]
    ) -> tuple[Any, BaseException | None]:
        batch_writes, watchdog = self._batch_writes(), self._watchdog

        def work(committed: TableReader) -> tuple[Any, BaseException | None]:
            reader = WatchedReader(committed)
            txn = Transaction(Overlay(reader, batch_writes), self._executor.limits, self._new_id)
            try:
                result = convert(watchdog.call(partial(body, txn)))
            except BaseException as error:
                return None, error
            finally:
                txn.open = False
                if watchdog is not self._watchdog:
                    watchdog.close()
                if reader.outage:  # Even if the body has caught the error, the batch fails and is handled again.
                    raise reader.outage
            for table, writes in txn.writes.records.items():
                for id, record in writes.items():
                    batch_writes.set(table, id, record)
            return result, None

        def give_up() -> tuple[Any, BaseException | None] | None:
            """Once the watchdog has tripped, `work` can write nothing, whenever it returns."""
            if not watchdog.tripped:
                return None
            self._watchdog = Watchdog(watchdog.seconds)
            return None, Stalled(watchdog.where)

        return await self._commits.store.isolate(work, give_up)

    def _batch_writes(self) -> Writes:
        if self._writes is None:
            self._writes = Writes(self._commits.batch.tables)
            self._commits.after_commit.append(self._forget_writes)
            self._commits.after_failure.append(self._forget_writes)
        return self._writes

    def _forget_writes(self) -> None:
        self._writes = None


def _plain(value: T) -> T:
    if inspect.isawaitable(value):
        if inspect.iscoroutine(value):
            value.close()
        raise UsageError("a transaction cannot await: write a plain `def`, and do I/O in a step")
    return value
