"""The queue of one signal's name or one inbox, and the count of all that a run has not read."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable
from itertools import islice
from typing import Any, Generic, TypeVar

from msgspec import Struct, field

from ..model.backlog import PackedBacklog
from ..model.names import TRIGGER_SIGNAL
from ..model.records import NAMED_LEFTOVERS, Leftover
from .waiting import Waiter

T = TypeVar("T")

QueueName = tuple[str, str]  # "signal" and its name, or "message" and a filter.

_TRIGGERS = ("signal", TRIGGER_SIGNAL)


class UnreadCounts(Struct, eq=False):
    """Counts that are kept up to date, because a run may have thousands of queues and is asked after every entry."""

    by_queue: OrderedDict[QueueName, int] = field(default_factory=OrderedDict)  # A dict slows as its oldest keys go.
    _by_kind: dict[str, int] = field(default_factory={"signal": 0, "message": 0}.copy)

    def add(self, queue: QueueName, count: int) -> None:
        self._by_kind[queue[0]] += count
        if left := self.by_queue.get(queue, 0) + count:
            self.by_queue[queue] = left
        elif count:
            del self.by_queue[queue]

    def leftovers(self) -> tuple[Leftover, ...]:
        """A trigger's signal is always named, because those go on to the next run."""
        named, leftovers = dict(islice(self.by_queue.items(), NAMED_LEFTOVERS)), []
        if _TRIGGERS in self.by_queue:
            named[_TRIGGERS] = self.by_queue[_TRIGGERS]
        for kind, total in self._by_kind.items():
            if total:
                of_kind = [Leftover(kind, name, count) for (its, name), count in named.items() if its == kind]
                others = total - sum(each.count for each in of_kind)
                leftovers += [*of_kind, Leftover(kind, None, others)] if others else of_kind
        return tuple(leftovers)


class Mailbox(Generic[T]):
    """A queue from which a task takes only at the moment that it goes on, so a cancelled wait takes nothing."""

    __slots__ = ("_counts", "_queue", "_unpack", "_waiters", "pieces", "size")

    def __init__(self, counts: UnreadCounts, queue: QueueName, unpack: Callable[[Any], T]) -> None:
        """`unpack` makes an item of a backlog's entry."""
        self.pieces: deque[T | PackedBacklog] = deque()
        self.size = 0
        self._counts = counts
        self._queue = queue
        self._unpack = unpack
        self._waiters: OrderedDict[Waiter, None] = OrderedDict()

    @property
    def is_awaited(self) -> bool:
        return bool(self._waiters)

    def put(self, piece: T | PackedBacklog) -> None:
        self.pieces.append(piece)
        self._grow(piece.count if isinstance(piece, PackedBacklog) else 1)
        self._wake_first()

    async def take(self, waiter: Waiter) -> T:
        with waiter:
            self._waiters[waiter] = None
            try:
                while not self.size:
                    await waiter.pause()
                return self._pop()
            finally:
                del self._waiters[waiter]
                self._wake_first()

    def keep_only(self, wanted: Callable[[T], bool], mark: bytes | None) -> None:
        """A backlog that has this mark is known to be wanted."""
        pieces, self.pieces = self.pieces, deque()
        self._grow(-self.size)
        for piece in pieces:
            if isinstance(piece, PackedBacklog) and mark is not None and piece.accepted_by == mark:
                self.put(piece)
                continue
            kept = list(filter(wanted, map(self._unpack, piece) if isinstance(piece, PackedBacklog) else [piece]))
            for each in [piece] if isinstance(piece, PackedBacklog) and len(kept) == piece.count else kept:
                self.put(each)

    def move_to(self, other: Mailbox[T]) -> None:
        self._grow(-self.size)
        while self.pieces:
            other.put(self.pieces.popleft())

    def _pop(self) -> T:
        first = self.pieces.popleft()
        self._grow(-1)
        if not isinstance(first, PackedBacklog):
            return first
        if first.count > 1:
            self.pieces.appendleft(first.without(1))
        return self._unpack(next(iter(first)))

    def _grow(self, count: int) -> None:
        self.size += count
        self._counts.add(self._queue, count)

    def _wake_first(self) -> None:
        if self.size and self._waiters:
            next(iter(self._waiters)).wake()
