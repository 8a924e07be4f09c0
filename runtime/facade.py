"""What code outside `runtime` may ask of a running engine."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, Literal

from .api.workflow import Workflow
from .commit.replies import Done
from .core import Core
from .errors import Rejected
from .model.interventions import Intervention
from .model.messages import Accepted, Forget, Job
from .model.names import check_sent
from .model.records import Caller, Run
from .model.rows import TransportRecord, WatchedTopic, WatchQuery
from .runs.finding import unknown_run
from .runs.state_details import add_details
from .settings import Settings
from .store.base import Store
from .store.keys import identity_key

Records = Sequence[TransportRecord]


class Runtime:
    """`core` has the engine's parts. It is for `runtime` itself and for tests.

    Each `done` is called after the commit, in the order of the calls, and `records` are part of that commit.
    """

    def __init__(self, workflows: Iterable[type[Workflow]], store: Store, settings: Settings, **options: Any) -> None:
        """These are the methods of the engine's parts that callers get as they are."""
        self.core = core = Core(workflows, store, settings, **options)
        self.open, self.close = core.open, core.close
        self.settings, self.definitions, self.clock = settings, core.definitions, core.clock
        self.store = store  # Callers only read it.

        self.new_id = core.new_id
        self.submit = core.commits.submit
        self.ask = core.commits.ask
        self.query_from_store = core.queries.from_store  # For a query that was accepted without a reply.
        self.add_bulk_guard = core.bulk.guards.append  # Call it before `open`.
        self.transaction = core.atomics.transaction

        self.wants = core.devices.wants  # Ask only about a live message that has passed the ACL: it counts as heard.
        self.receive = core.devices.receive
        self.handed_over = core.devices.handed_over  # The gateway has passed a message on, so it leaves the outbox.
        self.expect_gateway = core.retained_reads.expect_gateway  # Call it before `open`.
        self.attach = core.devices.take_over  # A gateway that stays as long as the engine is given to `open` instead.
        self.detach = core.devices.detach
        self.hear_again = core.watches.hear_again  # The broker is back. The time without it is no device's silence.
        self.watch_counts = core.watches.counts  # A node that does not lead has none.

        self.tasks = core.tasks  # The queues that workers serve.
        self.add_stream_listener = core.executor.streams.listeners.append  # It gets what steps emit.

        self.add_source = core.deadlines.add_source  # A timeout first waits for the input that has reached a source.
        self.join = core.participants.join
        self.leave = core.participants.leave
        self.yield_now = core.commits.yield_now

        self.add_details = partial(add_details, store, core.runner)  # For a state that is read on its own.
        self.damage = core.containment.damage
        self.newest_rejections = core.rejections.newest
        self.rejection_counts = core.rejections.counts

    # Commands.

    def look_up(self, id: str, done: Done | None, records: Records = ()) -> None:
        """`done` gets `Accepted` with the id of the run that this id means, or `Rejected`."""

        async def find() -> Accepted:
            check_sent(id, "the run's id")
            if (loaded := await self.core.runs.resolve(id)) is None:
                raise unknown_run(id)
            return Accepted(loaded.run.id)

        self.core.commits.submit(Job(find), done, records)

    def reject(
        self,
        topic: str,
        caller: Caller,
        why: Rejected,
        done: Done | None = None,
        records: Records = (),
        payload: bytes | None = None,
    ) -> None:
        """Log it, and list it with the rejected commands. `done` gets `why`."""

        async def keep() -> Rejected:
            self.core.rejections.keep(topic, caller, why, payload)
            return why

        self.core.commits.submit(Job(keep), done, records)

    def is_taken(self, id: str, subject: str, done: Done) -> None:
        """`done` gets whether `<id>/reply/<subject>` belongs to a command that was accepted."""
        self.core.commits.submit(Job(partial(self.core.updates.is_taken, id, subject)), done)

    def write(self, records: Records, done: Callable[[], object] | None = None) -> None:
        self.core.commits.submit(self.core.commits.posting(), done and (lambda _: done()), records)

    async def interventions(self, run: Run, after: int, limit: int) -> list[Intervention]:
        """The run's interventions that are numbered above `after`, oldest first."""
        if after >= run.interventions:
            return []
        return await self.store.rows(Intervention, run.id, after=identity_key((run.id, after)), limit=limit)

    # Devices.

    async def watched(self, query: WatchQuery) -> list[WatchedTopic]:
        """The watched topics. A single engine has them in memory. In a cluster only the leader has, so the database is
        asked.
        """
        return await self.core.node.store.watched(query) if self.core.node else self.core.watches.find(query)

    def kind_of(self, watch: WatchedTopic) -> Literal["held_for", "silent_for"] | None:
        watcher = self.core.watches.watchers.get(watch.trigger)
        return None if watcher is None else watcher.KIND

    async def forget(self, topic: str) -> None:
        """No `held_for` or `silent_for` remembers this topic any longer."""
        await self.core.commits.ask(self.core.commits.posting(Forget(topic)))

    # Time.

    def arrived_after(self, waited: float | None) -> int:
        """The earliest steady time at which a message can have come that has waited at most so many seconds."""
        return 0 if waited is None else self.clock.steady() - math.ceil(waited * 1e6)

    # Taking part in batches.

    async def in_batch(self, work: Callable[[], Awaitable[object]]) -> None:
        """Call `work` inside the next batch, and return when that is committed."""
        await self.core.commits.ask(Job(work))

    def after_commit(self, callback: Callable[[], object]) -> None:
        """From inside a batch: call back if that batch is committed."""
        self.core.commits.after_commit.append(callback)

    def after_failure(self, callback: Callable[[], object]) -> None:
        """From inside a batch: call back if that batch is not committed."""
        self.core.commits.after_failure.append(callback)

    # A cluster.

    @property
    def node_name(self) -> str | None:
        return self.core.node.name if self.core.node else None

    def leads(self) -> bool:
        """Whether this node is sure that it leads its cluster. An engine that is alone always does."""
        return self.core.node is None or self.core.node.leader_task.is_ours()

    async def catch_up(self) -> None:
        """Return once the participants have had all the changes by other nodes that a read can show."""
        if self.core.node:
            await self.core.node.change_follower.catch_up()

    # Health.

    @property
    def failure(self) -> str | None:
        """Why the store cannot commit, while it cannot."""
        return self.core.loop.failure

    @property
    def outage(self) -> str | None:
        """Why no work can be done now, if none can."""
        return self.core.loop.outage or self.core.lifespans.failure

    @property
    def needs_restart(self) -> bool:
        return not self.core.commits.is_running or self.core.lifespans.failure is not None

    @property
    def runs_in_memory(self) -> int:
        return len(self.core.runs)
