"""The leader's memory of its workers and their leases.

Its times are on a clock of its own, which moves only while the engine is working and can hear the workers.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from ...model.tasks import Assignment, StoredWorker, TaskLease

DEFAULT_LEASE = 30_000_000
TICK = 250_000  # How often the clock moves. It is up to this much behind, so each deadline has it added.
# After a gap in our hearing, a worker may need this long to connect and to repeat a result that it had in time.
GRACE = 10_000_000


class WorkerGateway(Protocol):
    """How a transport reaches workers. It is called after the commit, and must not wait."""

    def assign(self, queue: str, worker: str, assignments: list[Assignment]) -> None: ...

    def cancel(self, queue: str, worker: str, ids: list[str]) -> None:
        """The worker is to stop these attempts, and then to finish them with any report."""

    def ask_about(self, queue: str, worker: str, ids: list[str]) -> None:
        """The worker does not mention these attempts. It is to give back those that it does not have."""


@dataclass(slots=True, eq=False)
class HeldTask:
    row: TaskLease
    expires: int
    spared_until: int = 0  # Its timeout does not count before this.
    is_in_doubt: bool = False  # Its worker has left, and has not mentioned it since.
    chunks: int = 0


@dataclass(slots=True, eq=False)
class KnownWorker:
    queue: str
    id: str
    lease: int
    expires: int
    row: StoredWorker | None = None  # As it is stored.
    capacity: int = 0  # It is 0 until the worker has polled, also after each gap in our hearing.
    held: dict[str, HeldTask] = field(default_factory=dict)
    suspects: int = 0

    def room(self, for_suspects: bool) -> int:
        """A worker holds one suspect at most, so that a task that kills workers gets no other one blocked."""
        room = max(self.capacity - len(self.held), 0)
        return min(room, not self.suspects) if for_suspects else room

    def add(self, held: HeldTask) -> None:
        self.held[held.row.id] = held
        self.suspects += held.row.is_suspect

    def remove(self, held: HeldTask) -> None:
        del self.held[held.row.id]
        self.suspects -= held.row.is_suspect


class WorkerTable:
    def __init__(self) -> None:
        self.now = 0
        self.gateway: WorkerGateway | None = None
        self._by_queue: dict[str, dict[str, KnownWorker]] = {}

    def __iter__(self) -> Iterator[KnownWorker]:
        return iter([worker for workers in self._by_queue.values() for worker in workers.values()])

    def __bool__(self) -> bool:
        return bool(self._by_queue)

    def after(self, duration: int) -> int:
        return self.now + duration + TICK

    def find(self, queue: str, id: str) -> KnownWorker | None:
        return self._by_queue.get(queue, {}).get(id)

    def enter(self, queue: str, id: str, lease: int = DEFAULT_LEASE) -> KnownWorker:
        workers = self._by_queue.setdefault(queue, {})
        return workers.get(id) or workers.setdefault(id, KnownWorker(queue, id, lease, self.after(lease)))

    def remove(self, worker: KnownWorker) -> None:
        del self._by_queue[worker.queue][worker.id]
        if not self._by_queue[worker.queue]:
            del self._by_queue[worker.queue]

    def clear(self) -> None:
        self._by_queue.clear()

    def hold(self, worker: KnownWorker, row: TaskLease) -> HeldTask:
        worker.add(held := HeldTask(row, self.after(worker.lease)))
        return held

    def holder_of(self, queue: str, id: str) -> KnownWorker | None:
        return next((worker for worker in self._by_queue.get(queue, {}).values() if id in worker.held), None)

    def room(self, queue: str, for_suspects: bool) -> int:
        return sum(worker.room(for_suspects) for worker in self._by_queue.get(queue, {}).values())

    def freest(self, queue: str, for_suspects: bool) -> KnownWorker | None:
        """The worker with room that is least loaded for its capacity."""
        able = [worker for worker in self._by_queue.get(queue, {}).values() if worker.room(for_suspects)]
        return min(able, key=lambda worker: len(worker.held) / worker.capacity, default=None)

    def connect(self, gateway: WorkerGateway | None) -> None:
        """Every lease begins afresh, and each worker has to poll before it gets more."""
        self.gateway = gateway
        for worker in self:
            worker.capacity, worker.expires = 0, self.after(worker.lease)
            for held in worker.held.values():
                held.expires, held.spared_until = worker.expires, self.after(GRACE)
