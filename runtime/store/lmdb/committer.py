"""Makes a batch durable with one sync of the log, and flushes many batches to LMDB together.

Between flushes the logged batches stay in an overlay, which every read consults. A flush is one synced commit of LMDB
that also stores the log's position. A batch that finds a flush due joins it, and gets no record in the log.

A hop to a thread costs about as much as a sync on an SSD, but a sync on an SD card would stall every client. So a write
runs on the event loop while its kind has been quick, and on a thread otherwise.
"""

from __future__ import annotations

import asyncio
import errno
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import TypeVar

import lmdb
from msgspec.msgpack import Encoder

from ...errors import SetupError, StoreError
from ..checksums import encode
from .folder import LOG_FILE
from .layout import LOG_KEY, Databases
from .log import Log, Position, sync
from .recovery import LogReader
from .view import Draft, KeyWrites, LogOverlay, View, apply

logger = logging.getLogger("mqttflow")

T = TypeVar("T")

SLOW_SYNC_SECONDS = 0.01
QUICK_SYNCS_TO_TRUST = 20
HOLD_SECONDS = 0.005  # The longest that the event loop stands still at a time, so that a thread can stage a flush.
FLUSH_SECONDS = 30  # The longest that a batch stays in the log alone. Less would wear the disk of a quiet server.
LARGE_VALUE_BYTES = 2**16  # On a quick disk, writing more than this twice takes longer than a flush.
SCANNED_ENTRIES = 100_000  # Scans that have read this much of the overlay have cost as much as a flush.

_encode = Encoder().encode


class Pace:
    """Times one kind of write."""

    def __init__(self) -> None:
        self._streak = 0

    @property
    def is_quick(self) -> bool:
        return self._streak >= QUICK_SYNCS_TO_TRUST

    def time(self, write: Callable[..., object], *arguments: object) -> None:
        streak, self._streak = self._streak, 0  # A failing disk can take very long to say so.
        began = perf_counter()
        write(*arguments)
        self._streak = streak + 1 if perf_counter() - began < SLOW_SYNC_SECONDS else 0


class Committer:
    def __init__(self, env: lmdb.Environment, dbs: Databases, on_fatal: Callable[[str], None]) -> None:
        self._env, self._dbs, self._on_fatal = env, dbs, on_fatal
        self._path = Path(env.path(), LOG_FILE)
        self.fatal: str | None = None  # Why nothing more can be committed until a restart.
        self._log: Log | None = None  # The first commit creates it, so that a folder on a full disk still opens.
        with closing(LogReader(env, dbs)) as reader, reader.view():
            self._overlay, self._has_old_log = reader.overlay, reader.log is not None
            try:
                if reader.log:  # A killed owner may have written its last record without syncing it.
                    sync(reader.log.descriptor)
            except OSError as error:
                raise SetupError(f"cannot sync {self._path}: {error.strerror}") from None
        if not self._has_old_log and self._path.exists():
            logger.warning("%s is ignored, since the data file beside it is complete without a log", self._path)
        self._flushing: tuple[LogOverlay | None, int] = None, 0  # An overlay, and the commit of LMDB that takes it in.
        self._before: AbstractContextManager[View] | None = None
        self._thread = ThreadPoolExecutor(1, "mqttflow-commit")
        self._turn = asyncio.Lock()
        self._timer: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._appends, self._flushes = Pace(), Pace()

    def view(self) -> View:
        """For any thread. It may show a batch that is durable just before `commit` returns."""
        overlay, txn = self._overlay, self._env.begin()
        flushed, commit = self._flushing
        is_current = overlay is self._overlay and not (overlay is flushed and txn.id() >= commit)
        if is_current:
            return View(txn, self._dbs, (overlay,))
        txn.abort()  # A flush has ended since this read began, so LMDB alone has all that the read must see.
        return View(self._env.begin(), self._dbs)

    def reading(self) -> AbstractContextManager[View]:
        """For the event loop. A batch stays hidden until `commit` returns."""
        return self._before or View(self._env.begin(), self._dbs, (self._overlay,))

    async def commit(self, stage: Callable[[Draft], None]) -> None:
        """After an `OSError` or an `lmdb.Error` no reader sees the batch.

        A restart may still find it, whole, if `fatal` is set or the disk has also refused to erase its record.
        """
        async with self._turn:
            if self.fatal:
                raise StoreError(self.fatal)
            with Draft(self._env.begin(), self._dbs, self._overlay) as draft:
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
                if self._overlay.batches and self._log and not self.fatal:
                    await self._flush_log({}, self._log)
            except BaseException as error:
                self._note(error)
                if not isinstance(error, OSError | lmdb.Error):
                    raise
                logger.warning("the newest commits stay in %s for now: %s", self._path, self.fatal or error)

    async def close(self) -> None:
        """Leave everything in LMDB, and no log. If the disk refuses, the next start replays the log."""
        try:
            async with self._turn:
                if not self.fatal and (self._log or self._has_old_log):
                    self._transact({}, None)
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
        self._thread.shutdown()
        log, self._log = self._log, None
        if log:
            log.close()

    async def _store(self, draft: Draft) -> None:
        if (log := self._log) is None:
            await self._start_log(draft.writes)
            return
        is_quick = self._appends.is_quick
        is_large = draft.excess_bytes() > (LARGE_VALUE_BYTES if is_quick else log.position.size)
        if is_large or self._overlay.scanned > SCANNED_ENTRIES or not log.has_room(data := _encode(draft.writes)):
            await self._flush_log(draft.writes, log)
            return
        if is_quick:
            self._appends.time(log.append, data)
        else:
            await self._on_thread(lambda: self._appends.time(log.append, data))
        self._overlay.add(draft.writes)
        if self._timer is None:
            self._start_timer()

    async def _start_log(self, writes: KeyWrites) -> None:
        """Each owner has a log of its own, so that no two copies of a folder can mistake each other's.

        The writes join the flush that names the new log.
        """
        if self._has_old_log:
            await self._flush({}, None)
            self._has_old_log = False
        log = await self._on_thread(self._create_log)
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
        """Commit the overlay and `writes` to LMDB, with the position of `log`."""
        position = log.position.after_flush() if log else None
        transact = partial(self._flushes.time, self._transact, writes, position)
        if self._appends.is_quick and self._flushes.is_quick:
            transact()
        else:
            with View(self._env.begin(), self._dbs, (self._overlay,)) as before:
                self._before, staged = nullcontext(before), threading.Event()
                try:
                    # py-lmdb gives up the GIL at every put, and would wait for a busy loop each time to get it back.
                    await self._on_thread(lambda: transact(staged.set), staged)
                finally:
                    self._before = None
        self._overlay = LogOverlay()
        if log and position:
            log.position = position

    def _transact(
        self, writes: KeyWrites, position: Position | None, on_staged: Callable[[], None] = lambda: None
    ) -> None:
        try:
            self._env.reader_check()  # LMDB reuses no page that a killed reader could still see.
            with self._env.begin(write=True) as txn:
                apply(txn, self._dbs, self._overlay.writes)
                apply(txn, self._dbs, writes)
                if position:
                    txn.put(LOG_KEY, encode(position))
                else:
                    txn.delete(LOG_KEY)
                self._flushing = self._overlay, txn.id()
                on_staged()
        finally:
            on_staged()

    async def _on_thread(self, work: Callable[[], T], hold_loop_until: threading.Event | None = None) -> T:
        done = asyncio.get_running_loop().run_in_executor(self._thread, work)
        while hold_loop_until and not hold_loop_until.wait(HOLD_SECONDS):
            await asyncio.sleep(0)
        return await done

    def _start_timer(self) -> None:
        def flush() -> None:
            self._timer = asyncio.create_task(self.flush(), name="mqttflow-flush")
            self._timer.add_done_callback(again_if_needed)

        def again_if_needed(_: object) -> None:
            self._timer = None
            if self._overlay.batches and not self.fatal:
                self._start_timer()

        self._timer = asyncio.get_running_loop().call_later(FLUSH_SECONDS, flush)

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
