"""Group commit: take what is waiting, handle it, commit once, and only then let anything be seen.

One task does this, batch after batch, so handlers never race each other and a read from the store
misses only the writes of the open batch. If the commit fails, memory is put back as it was and the
same messages are handled again.
"""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any, TypeVar, cast

from msgspec import msgpack

from .clock import Clock
from .errors import Code, Rejected, StoreError
from .messages import Job, Letter
from .store.base import R, Store
from .store.batch import Batch
from .store.records import Mail, Note

logger = logging.getLogger("mqttflow")

M = TypeVar("M")
Done = Callable[[Any], object]
Item = tuple[Letter | Job, Done | None, Sequence[Note]]

BATCH_MESSAGES = 4096
CASCADE_MESSAGES = 1024  # What one message may set off within its own commit. The rest becomes mail.
SLICE_SECONDS = 0.01
LONGEST_RETRY_SECONDS = 2.0

_read_letter: Callable[[bytes], Letter] = msgpack.Decoder(Letter).decode


class Pump:
    def __init__(self, store: Store, clock: Clock) -> None:
        self.store = store
        self.clock = clock
        self.batch = Batch()
        self.wall, self.steady = clock.read()
        self.failure: str | None = None  # Why the store cannot commit, while it cannot.
        self.commit_seconds = 0.0
        self.batch_size = 0

        # A batch's life, for those who take part in it.
        self.on_open: list[Callable[[list[Item]], Awaitable[None]]] = []
        self.on_seal: list[Callable[[Batch], Awaitable[None]]] = []
        self.on_commit: list[Callable[[Batch], object]] = []
        self.on_change: list[Callable[[Batch], object]] = []  # Also gets the changes that other nodes commit.
        self.on_gap: list[Callable[[], object]] = []  # Some changes by other nodes were missed.
        self.on_close: list[Callable[[bool], object]] = []  # Told whether it committed.
        # These two are for the open batch only.
        self.after_commit: list[Callable[[], object]] = []
        self.after_failure: list[Callable[[], object]] = []

        self._handlers: dict[type, Callable[[Any], Awaitable[Any]]] = {Job: lambda job: job.work()}
        self._inbox: deque[Item] = deque()
        self._posted: deque[Letter] = deque()
        self._last_mail = 0
        self._mail_queued = 0
        self._singly = 0
        self._yield_at = 0.0
        self._waiter: asyncio.Future[None] | None = None
        self._task: asyncio.Task[None] | None = None
        self._stop_asked = self._stopping = False

    def handle(self, kind: type[M], handler: Callable[[M], Awaitable[Any]]) -> None:
        self._handlers[kind] = handler

    async def start(self) -> None:
        for mail in await self.store.rows(Mail):
            self._last_mail = mail.n
            self.send_mail(mail)
        self._task = asyncio.create_task(self._run(), name="mqttflow-pump")

    async def stop(self) -> None:
        """Commit what is waiting now, if the store can."""
        self._stop_asked = True
        self.submit(Job(self._last_batch))
        if self._task:
            await self._task
        stopped = StoreError("the engine has stopped")
        for _, done, _ in self._inbox:
            if isinstance(done, _Answer):
                done(stopped)

    @property
    def idle(self) -> bool:
        return self._waiter is not None

    def submit(self, message: Letter | Job, done: Done | None = None, notes: Sequence[Note] = ()) -> None:
        """Queue a message from outside. `done` gets its handler's result or rejection, after the commit."""
        self._inbox.append((message, done, notes))
        if (waiter := self._waiter) is not None:
            self._waiter = None
            if not waiter.done():
                waiter.set_result(None)

    async def ask(self, message: Letter | Job) -> Any:
        if self._task is None or self._task.done():
            raise StoreError("the engine is not running; use it inside `async with`")
        answer = _Answer()
        self.submit(message, answer)
        return await answer.future

    def post(self, letter: Letter) -> None:
        """From a handler: have this handled exactly once, in order, and in this batch if there is room."""
        self._posted.append(letter)

    async def row(self, table: type[R], *identity: Any) -> R | None:
        """From a handler: a row as the open batch will leave it."""
        if (table, identity) in self.batch.rows:
            return cast("R | None", self.batch.rows[table, identity])
        return next(iter(await self.store.rows(table, *identity)), None)

    def store_mail(self, letter: Letter) -> Mail:
        """Commit a letter that is handled after `send_mail`, or else at the next start-up."""
        self._last_mail += 1
        mail = Mail(self._last_mail, msgpack.encode(letter))
        self.batch.put(mail)
        return mail

    def send_mail(self, mail: Mail) -> None:
        async def deliver() -> None:
            self.batch.delete(mail)
            self._count_mail(-1)
            await self._dispatch(_read_letter(mail.message))

        self._mail_queued += 1
        self.submit(Job(deliver))

    async def catch_up(self) -> None:
        """Return once `on_change` has had every change that a read from the store has shown."""

    def hold_back(self, run: str, letter: Letter) -> Callable[[], None]:
        return partial(self.send_mail, self.store_mail(letter))

    async def breathe(self) -> None:
        """Let the network have a turn in the middle of long work."""
        await asyncio.sleep(0)
        self._yield_at = perf_counter() + SLICE_SECONDS
        self.wall, self.steady = self.clock.read()

    async def _last_batch(self) -> None:
        self._stopping = True

    async def _run(self) -> None:
        loop, retry_seconds = asyncio.get_running_loop(), 0.0
        while not self._stopping:
            if self._inbox:
                await asyncio.sleep(retry_seconds)
            else:
                self._waiter = loop.create_future()
                await self._waiter
            inbox = self._inbox
            items = [inbox.popleft() for _ in range(1 if self._singly else min(len(inbox), BATCH_MESSAGES))]
            if await self._transact(items):
                retry_seconds, self._singly = 0.0, max(self._singly - 1, 0)
            else:
                inbox.extendleft(reversed(items))
                retry_seconds = min(retry_seconds * 2 + 0.01, LONGEST_RETRY_SECONDS)

    async def _transact(self, items: list[Item]) -> bool:
        batch = self.batch = Batch()
        self.wall, self.steady = self.clock.read()
        self._yield_at = perf_counter() + SLICE_SECONDS
        results: list[Any] = []
        try:
            for prepare in self.on_open:
                await prepare(items)
            await self._handle_all(items, results)
            for seal in self.on_seal:
                await seal(batch)
            if batch:
                began = perf_counter()
                await self.store.commit(batch)
                self.commit_seconds, self.batch_size = perf_counter() - began, len(items)
        except Exception as error:
            self._undo(error, items)
            return False
        self._release(batch, items, results)
        return True

    async def _handle_all(self, items: list[Item], results: list[Any]) -> None:
        handlers = self._handlers
        for message, _, notes in items:
            for note in notes:
                self.batch.note(note)
            try:
                result = await handlers[type(message)](message)
            except Rejected as rejected:
                result = rejected.with_traceback(None)
            if self._posted:
                await self._cascade()
            results.append(result)
            if perf_counter() > self._yield_at:
                await self.breathe()

    async def _dispatch(self, letter: Letter) -> None:
        try:
            await self._handlers[type(letter)](letter)
        except Rejected:
            return  # Its handler has told whoever waits for it.

    async def _cascade(self) -> None:
        posted = self._posted
        # Letters must not overtake mail that is still queued.
        for _ in range(0 if self._mail_queued else CASCADE_MESSAGES):
            await self._dispatch(posted.popleft())
            if not posted:
                return
            if perf_counter() > self._yield_at:
                await self.breathe()
        while posted:
            self._count_mail(1)
            self.after_commit.append(partial(self._queue_counted, self.store_mail(posted.popleft())))

    def _count_mail(self, change: int) -> None:
        self._mail_queued += change
        self.after_failure.append(lambda: setattr(self, "_mail_queued", self._mail_queued - change))

    def _queue_counted(self, mail: Mail) -> None:
        self._mail_queued -= 1
        self.send_mail(mail)

    def _release(self, batch: Batch, items: list[Item], results: list[Any]) -> None:
        effects, self.after_commit, self.after_failure = self.after_commit, [], []
        if batch and self.failure is not None:
            self.failure = None
            logger.warning("the store commits again")
        for (_, done, _), result in zip(items, results, strict=True):
            if done is not None:
                _harmlessly(done, result)
        if batch:
            for listener in (*self.on_commit, *self.on_change):
                _harmlessly(listener, batch)
        for effect in effects:
            _harmlessly(effect)
        for close in self.on_close:
            _harmlessly(close, True)

    def _undo(self, error: Exception, items: list[Item]) -> None:
        undos, self.after_commit, self.after_failure = self.after_failure, [], []
        self._posted.clear()
        for undo in reversed(undos):
            undo()
        for close in self.on_close:
            close(False)
        if isinstance(error, StoreError):
            if self.failure is None:
                logger.error("nothing is acknowledged until the store commits again: %s", error)
                logger.debug("the commit failed here", exc_info=error)
            self.failure = str(error)
            self._stopping = self._stop_asked
            return
        # A fault of ours, or a damaged record. One message must not hold up all the others for ever.
        if len(items) > 1:
            self._singly = len(items)
            return
        logger.error("a message could not be handled, and was dropped", exc_info=error)
        refusal = Rejected(Code.CONFLICT, f"internal error ({type(error).__name__}); see the server's log")

        async def refuse() -> None:
            raise refusal

        items[0] = (Job(refuse), items[0][1], ())


class _Answer:
    def __init__(self) -> None:
        self.future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    def __call__(self, result: Any) -> None:
        if self.future.done():
            return
        if isinstance(result, Rejected | StoreError):
            self.future.set_exception(result)
        else:
            self.future.set_result(result)


def _harmlessly(callback: Callable[..., object], *args: Any) -> None:
    try:
        callback(*args)
    except Exception:
        logger.exception("a callback failed after its commit")
