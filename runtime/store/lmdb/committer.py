"""Makes a batch durable with one sync of the log, and flushes many batches to LMDB together.

Between flushes the logged batches stay in an overlay, which every read consults. A flush is one synced commit of LMDB
that also stores the log's position. When the log is half full, a flush begins in the background, and further batches
go to a new overlay. A batch that the log does not take joins a flush in the foreground, and gets no record.
"""

from __future__ import annotations

import asyncio
import errno
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import TypeVar

import lmdb
from msgspec.msgpack import Encoder
from msgspec.structs import replace

from ...errors import SetupError, StoreError
from ..checksums import encode
from .folder import LOG_FILE
from .layout import LOG_KEY, Databases
from .log import Log, Position, sync
from .pacing import QUICK_BACKGROUND_SYNCS_TO_TRUST, SLOW_BACKGROUND_SYNC_SECONDS, Pace, wait_for
from .recovery import LogReader
from .view import Draft, KeyWrites, LogOverlay, View, apply

logger = logging.getLogger("mqttflow")

T = TypeVar("T")
Overlays = tuple[LogOverlay, ...]  # The newest first.

FLUSH_SECONDS = 30  # The longest that a batch stays in the log alone. Less would wear the disk of a quiet server.
LARGE_VALUE_BYTES = 2**16  # On a quick disk, writing more than this twice takes longer than a flush.
SCANNED_ENTRIES = 100_000  # Scans that have read this much of the overlay have cost as much as a flush.

_NO_FLUSH: tuple[Overlays, int] = (), 0
_encode = Encoder().encode


class Committer:
    def __init__(self, env: lmdb.Environment, dbs: Databases, on_fatal: Callable[[str], None]) -> None:
        self._env, self._dbs, self._on_fatal = env, dbs, on_fatal
        self._path = Path(env.path(), LOG_FILE)
        self.fatal: str | None = None  # Why nothing more can be committed until a restart.
        self._log: Log | None = None  # The first commit creates it, so that a folder on a full disk still opens.
        with closing(LogReader(env, dbs)) as reader, reader.view():
            # There are two from the start of a background flush until a flush has succeeded.
            self._overlays: Overlays = (reader.overlay,)
            self._has_old_log = reader.log is not None
            try:
                if reader.log:  # A killed owner may have written its last record without syncing it.
                    sync(reader.log.descriptor)
            except OSError as error:
                raise SetupError(f"cannot sync {self._path}: {error.strerror}") from None
        if not self._has_old_log and self._path.exists():
            logger.warning("%s is ignored, since the data file beside it is complete without a log", self._path)
        # Some overlays, and the commit of LMDB that takes them in. For `view`, clear it after setting `_overlays`.
        self._flushing = _NO_FLUSH
        self._background: tuple[Future[None], threading.Event] | None = None  # A flush, and whether it is staged.
        self._before: AbstractContextManager[View] | None = None
        # The first commit starts both, so that no later one fails for want of a thread.
        self._log_thread = ThreadPoolExecutor(1, "mqttflow-log")
        self._flush_thread = ThreadPoolExecutor(1, "mqttflow-flush")
        self._turn = asyncio.Lock()
        self._timer: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._appends, self._flushes = Pace(), Pace()
        self._background_syncs = Pace(SLOW_BACKGROUND_SYNC_SECONDS, QUICK_BACKGROUND_SYNCS_TO_TRUST)

    def view(self) -> View:
        """For any thread. It may show a batch that is durable just before `commit` returns."""
        while True:
            overlays, txn = self._overlays, self._env.begin()
            flushed, commit = self._flushing
            if overlays is self._overlays:  # Otherwise a flush has begun or ended since this read began.
                # After a flush that a batch has joined, LMDB is newer than the overlays.
                return View(txn, self._dbs, () if overlays is flushed and txn.id() >= commit else overlays)
            txn.abort()

    def reading(self) -> AbstractContextManager[View]:
        """For the event loop. A batch stays hidden until `commit` returns."""
        overlays = self._overlays  # First, since a background flush drops its overlay once LMDB has that.
        return self._before or View(self._env.begin(), self._dbs, overlays)

    async def commit(self, stage: Callable[[Draft], None]) -> None:
        """After an `OSError` or an `lmdb.Error` no reader sees the batch.

        A restart may still find it, whole, if `fatal` is set or the disk has also refused to erase its record.
        """
        async with self._turn:
            if self.fatal:
                raise StoreError(self.fatal)
            overlays = self._overlays
            with Draft(self._env.begin(), self._dbs, *overlays) as draft:
                stage(draft)
            draft.check()
            try:
                await self._store(draft)
            except BaseException as error:
                self._note(error)
                raise

    async def flush(self) -> None:
        """A flush that fails loses nothing, and is tried again later."""
        async with self._turn:
            try:
                if self._has_unflushed() and self._log and not self.fatal:
                    await self._flush_log({}, self._log)
            except BaseException as error:
                self._note_failed_flush(error)
                if not isinstance(error, OSError | lmdb.Error):
                    raise

    async def close(self) -> None:
        """Leave everything in LMDB, and no log. If the disk refuses, the next start replays the log."""
        try:
            async with self._turn:
                await self._await_background()
                if not self.fatal and (self._log or self._has_old_log):
                    self._transact(self._overlays, {}, None)
                    self._path.unlink(missing_ok=True)
        except (OSError, lmdb.Error) as error:
            logger.warning("%s stays, and the next start needs it: %s", self._path, error)
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Stop, and leave the files as they are."""
        self.fatal = self.fatal or "the store is closed"
        if self._timer:
            self._timer.cancel()
        self._log_thread.shutdown()
        self._flush_thread.shutdown()
        log, self._log = self._log, None
        if log:
            log.close()

    async def _store(self, draft: Draft) -> None:
        if (log := self._log) is None:
            await self._start_log(draft.writes)
            return
        is_quick = self._appends.is_quick
        is_large = draft.excess_bytes() > (LARGE_VALUE_BYTES if is_quick else log.position.size // 2)
        data = None if is_large or self._overlays[0].scanned > SCANNED_ENTRIES else _encode(draft.writes)
        if data and not log.has_room(data):
            await self._await_background()
        if not (data and log.has_room(data)):
            await self._flush_log(draft.writes, log)
            return
        if len(self._overlays) == 1 and log.is_half_full() and not log.is_deleted():
            self._start_background(log)
        is_beside_flush = self._background and not self._background[0].done()
        if is_quick and (self._background_syncs.is_quick or not is_beside_flush):
            self._appends.time(log.append, data)
        else:
            await self._on_thread(self._log_thread, lambda: self._appends.time(log.append, data))
        self._overlays[0].add(draft.writes)
        if self._timer is None:
            self._start_timer()

    async def _start_log(self, writes: KeyWrites) -> None:
        """Each owner has a log of its own, so that no two copies of a folder can mistake each other's.

        The writes join the flush that names the new log.
        """
        if self._has_old_log:
            await self._flush({}, None)
            self._has_old_log = False
        log = await self._on_thread(self._log_thread, self._create_log)
        try:
            await self._flush(writes, log)
        except BaseException:
            if log:  # The next commit starts another.
                log.close()
            raise
        self._log = log

    def _create_log(self) -> Log | None:
        """None on a disk that is too full for it. LMDB may still have free pages, and then commits alone."""
        try:
            return Log.create(self._path)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            return None

    async def _flush_log(self, writes: KeyWrites, log: Log) -> None:
        if not log.is_deleted():
            await self._flush(writes, log)
            return
        await self._flush(writes, None)
        self._log = None
        log.close()
        logger.warning("%s was deleted while in use; nothing is lost, and the next commit makes another", self._path)

    async def _flush(self, writes: KeyWrites, log: Log | None) -> None:
        """Commit the overlays and `writes` to LMDB, with the position of `log`."""
        await self._await_background()
        # It takes a number, so that the log shows a gap if it is replayed onto a data file that lacks `writes`.
        position = replace(log.position, number=log.position.number + 1) if log else None
        transact = partial(self._flushes.time, self._transact, self._overlays, writes, position)
        if self._appends.is_quick and self._flushes.is_quick:
            transact()
        else:
            with View(self._env.begin(), self._dbs, self._overlays) as before:
                self._before, staged = nullcontext(before), threading.Event()
                try:
                    await self._on_thread(self._flush_thread, lambda: transact(staged.set), staged)
                finally:
                    self._before = None
        self._overlays, self._flushing = (LogOverlay(),), _NO_FLUSH
        if log and position:
            log.position, log.flushed = position, log.written

    def _start_background(self, log: Log) -> None:
        """The thread gets the GIL whenever the event loop waits, as for the sync of each later batch."""
        older, position, written, staged = self._overlays, replace(log.position), log.written, threading.Event()
        self._overlays = (LogOverlay(), *older)

        def flush() -> None:
            try:
                self._background_syncs.record(self._transact(older, {}, position, staged.set))
            except Exception as error:
                self._note_failed_flush(error)
            else:
                log.flushed = written
                self._overlays, self._flushing = self._overlays[:1], _NO_FLUSH

        self._background = self._flush_thread.submit(flush), staged

    async def _await_background(self) -> None:
        if self._background:
            await wait_for(*self._background)
            self._background = None

    def _transact(
        self,
        overlays: Overlays,
        writes: KeyWrites,
        position: Position | None,
        on_staged: Callable[[], None] = lambda: None,
    ) -> float:
        """Returns the seconds that it took to write and sync, once all was staged."""
        try:
            self._env.reader_check()  # LMDB reuses no page that a killed reader could still see.
            with self._env.begin(write=True) as txn:
                for overlay in reversed(overlays):
                    apply(txn, self._dbs, overlay.writes)
                apply(txn, self._dbs, writes)
                if position:
                    txn.put(LOG_KEY, encode(position))
                else:
                    txn.delete(LOG_KEY)
                self._flushing = overlays, txn.id()
                on_staged()
                began = perf_counter()
            return perf_counter() - began
        finally:
            on_staged()

    async def _on_thread(self, thread: Executor, work: Callable[[], T], staged: threading.Event | None = None) -> T:
        return await wait_for(thread.submit(work), staged)

    def _has_unflushed(self) -> bool:
        return any(overlay.batches for overlay in self._overlays)

    def _start_timer(self) -> None:
        def flush() -> None:
            self._timer = asyncio.create_task(self.flush(), name="mqttflow-flush")
            self._timer.add_done_callback(again_if_needed)

        def again_if_needed(_: object) -> None:
            self._timer = None
            if self._has_unflushed() and not self.fatal:
                self._start_timer()

        self._timer = asyncio.get_running_loop().call_later(FLUSH_SECONDS, flush)

    def _note_failed_flush(self, error: BaseException) -> None:
        self._note(error)
        logger.warning("the newest commits stay in %s for now: %s", self._path, self.fatal or error)

    def _note(self, error: BaseException) -> None:
        """Stop for good after an error that leaves it unknown what the disk holds. A restart finds that out."""
        if not isinstance(error, OSError | lmdb.Error):  # Such as a cancellation, while the thread goes on.
            self._give_up(f"a commit to {self._env.path()} was interrupted; restart mqttflow")
            return
        try:
            self._env.begin().abort()
        except lmdb.PanicError:  # The write of LMDB's meta page has failed.
            self._give_up(
                f"the disk failed at the very end of a commit to {self._env.path()}; mend it, and restart mqttflow"
            )
        except lmdb.Error:
            pass

    def _give_up(self, reason: str) -> None:
        self.fatal = reason
        self._on_fatal(reason)
