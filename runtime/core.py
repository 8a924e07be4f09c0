"""Puts the engine's parts together, and starts and stops them in order."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from .api.lifespan import Lifespan
from .api.workflow import Workflow
from .cluster.relay import Relay
from .cluster.role import NO_BROKER, Role
from .commit.alarms import Alarms
from .commit.clock import Clock, SharedClock, boot_id, not_before
from .commit.commits import Commits
from .commit.deadlines import Deadlines
from .commit.entropy import BufferedRandom
from .commit.loop import CommitLoop
from .commit.participant import Participant, Participants
from .commit.timekeeping import Timekeeper
from .execution.definition import Definitions
from .execution.runner import Runner
from .features.allowances import Allowances
from .features.bulk import BulkCommands
from .features.devices.deliveries import InboxDeliveries
from .features.devices.gateway import Gateway
from .features.devices.listeners import Listeners
from .features.devices.retained import RetainedReads
from .features.devices.router import Devices
from .features.devices.screening import Question, Screener, Screening, Verdicts
from .features.devices.triggering import Triggers
from .features.devices.watches import Watches
from .features.locks import Locks
from .features.operating import OperatorCommands
from .features.queries import Queries
from .features.retention import Retention
from .features.run_triggers import RunTriggers
from .features.schedules import Schedules
from .features.tasks.service import TaskService
from .features.timers import Timers
from .features.updates import Updates
from .model.messages import Finish, Job
from .model.names import generated_id
from .model.rows import DeferredMessage
from .runs.admission import Admissions
from .runs.atomics import Atomics
from .runs.backlog_launcher import BacklogLauncher
from .runs.cache import RunCache
from .runs.code_checks import CodeChecks
from .runs.commands import Commands
from .runs.containment import Containment
from .runs.driver import Driver
from .runs.outcomes import Outcomes
from .runs.pausing import Pauses
from .runs.places import Places
from .runs.predicates import Predicates
from .runs.recovery import Recovery
from .runs.rejections import Rejections
from .runs.replays import Replays
from .runs.rerunning import Reruns
from .runs.resuming import Resumer
from .runs.summaries import Summaries
from .runs.tasks import TaskAttempts
from .runs.triggered import TriggerCommands
from .runs.unblocking import Unblocker
from .settings import Settings
from .steps.attempt import Attempt
from .steps.executor import StepExecutor
from .steps.lifespans import Lifespans, lifespans_in
from .store.base import Store
from .store.shards import EVERY_SHARD, LEADER, shard_of

if TYPE_CHECKING:
    from .cluster.node import Node

GRACE_SECONDS = 3.0


class Core:
    """Code outside `runtime` sees it only through `facade.Runtime`. `clock`, `rng` and `intercept` are for tests."""

    def __init__(
        self,
        workflows: Iterable[type[Workflow]],
        store: Store,
        settings: Settings,
        *,
        lifespans: Sequence[Lifespan[Any]] | None = None,
        clock: Clock | None = None,
        rng: random.Random | None = None,
        intercept: Callable[[Attempt], None] | None = None,
        tasks_in_process: bool = False,
    ) -> None:
        self.definitions = Definitions(workflows)
        self.store = store
        self.settings = settings
        self.clock = clock or (SharedClock() if store.remote else Clock(boot=boot_id()))
        self._rng = rng = rng or BufferedRandom()
        self._last_id = 0

        self.commits = commits = Commits(store, self.clock)
        self.executor = executor = StepExecutor(
            commits, settings, rng, lambda attempt: self.atomics.submit(attempt), intercept, tasks_in_process, lifespans
        )
        self.runner = runner = Runner(self.definitions, settings, executor.when_unused)
        with ExitStack() as on_failure:
            on_failure.callback(runner.close)  # The runner has patched the application's modules.
            self.lifespans = Lifespans(lifespans_in(runner.modules) if lifespans is None else lifespans)
            if store.folder is not None:
                runner.crash_marker.open(store.folder)
            self._assemble(commits, executor, runner)
            on_failure.pop_all()

    def _assemble(self, commits: Commits, executor: StepExecutor, runner: Runner) -> None:
        store, settings = self.store, self.settings
        self.alarms = alarms = Alarms(commits)
        self.deadlines = deadlines = Deadlines(commits)
        self._timekeeper = None if store.remote else Timekeeper(commits)

        self.runs = runs = RunCache(commits, runner)
        self.rejections = rejections = Rejections(commits)
        predicates = Predicates(runner.watchdog)
        driver = Driver(commits, runs, runner, executor, deadlines, predicates)
        base = commits, runs, runner, executor, driver  # What each `RunComponent` is given.
        self.replays = replays = Replays(*base)
        places = Places(commits, runner, self._rng)
        resumer = Resumer(*base, places)
        pauses = Pauses(*base, resumer)
        self.reruns = reruns = Reruns(*base, resumer, places)
        self.unblocker = Unblocker(*base, resumer, reruns)
        outcomes = Outcomes(*base, replays, resumer)
        self.containment = Containment(*base)
        self.atomics: Atomics = Atomics(*base, outcomes, self.new_id)
        self.code_checks = CodeChecks(*base)
        self.recovery = Recovery(*base, replays)

        listeners = Listeners(settings)
        triggers = Triggers(commits, self.definitions, settings, predicates, listeners.parse, self.new_id)
        self.watches = watches = Watches(commits, alarms, deadlines, triggers, settings.max_watched_topics)
        self.retained_reads = RetainedReads(commits, settings)
        screener = Screener(*base, predicates)
        screening = Screening(commits, listeners, screener, self._ask_other_nodes)
        self.devices = devices = Devices(commits, listeners, triggers, watches, self.retained_reads, screening)
        self.locks = Locks(commits)
        self.allowances = Allowances(commits, self.definitions, alarms)
        self.tasks = TaskService(commits, alarms, deadlines, executor.streams, settings)
        self.timers = Timers(*base, replays, alarms, deadlines)
        self.schedules = Schedules(*base, alarms)
        self.retention = Retention(*base, alarms)
        commands = Commands(*base, replays, resumer, rejections, places, pauses, self._rng)
        self.updates = Updates(*base, commands)
        self.queries = Queries(*base, commands)
        run_triggers = RunTriggers(commits, self.definitions, settings, self.new_id)
        self.bulk: BulkCommands = BulkCommands(*base, lambda: self.participants.handlers)
        relay = Relay(commits) if store.remote else None

        # Each phase of a batch calls these in this order.
        in_order: list[Participant | None] = [
            # These only handle messages.
            commands,
            TriggerCommands(*base, replays, commands),
            self.updates,
            self.queries,
            OperatorCommands(*base, commands, pauses, reruns),
            pauses,
            self.bulk,
            outcomes,
            self.unblocker,
            TaskAttempts(*base, outcomes),
            Admissions(*base, places, resumer, outcomes),
            InboxDeliveries(*base, replays, predicates, rejections),
            rejections,
            deadlines,
            runs,  # It reads runs ahead, and drops those of a failed batch while their steps still count as launched.
            executor,  # It starts the steps that a commit has recorded.
            driver,
            BacklogLauncher(*base, replays),
            Summaries(commits, runs),  # It settles each run's status and timers, which those below read.
            self.containment,
            run_triggers if any(each.run_triggers for each in self.definitions.values()) else None,
            self.locks,
            self.allowances,
            self.tasks.queues,
            devices,
            screening,
            self.retained_reads,
            watches,
            self.timers,
            self.schedules,
            self.retention,
            self._timekeeper,
            relay,
        ]
        self.participants = Participants(each for each in in_order if each is not None)
        self.loop = CommitLoop(commits, self.participants, driver, relay)
        self.node: Node | None = None
        if relay:
            from .cluster import node  # It needs psycopg.

            self.node = node.Node(self, self.loop, self.participants, relay, screener, self.definitions, settings)

    async def _ask_other_nodes(self, question: Question) -> Verdicts:
        return await self.node.screening_relay.ask(question) if self.node else []

    async def open(self, gateway: Gateway | None = None, role: Role = NO_BROKER) -> None:
        """Call `close` also if this fails. Without a gateway, what runs publish stays in the outbox."""
        await self.lifespans.open()
        if gateway:
            self.devices.attach(gateway)
        if self._timekeeper:  # A single server takes all shards, once.
            crashed = await self._timekeeper.open()
            await self.take_up(EVERY_SHARD, EVERY_SHARD if crashed else frozenset())
        self.loop.start()
        self.containment.open()
        if self.node:
            await self.node.join(role)

    async def take_up(self, shards: frozenset[int], crashed: frozenset[int]) -> None:
        """Between batches: begin to work in more shards. After a `StoreError` it can be called again."""
        store, commits = self.store, self.commits
        interrupted = await self.recovery.interrupted(shards)
        unchecked = await self.code_checks.unchecked(shards)
        deferred_messages = await store.rows(DeferredMessage)
        if LEADER in shards:
            self.rejections.forget()
            await self.devices.open()
            await self.tasks.open()
            commits.submit(Job(self.schedules.open))

        store.shards.hold(store.shards.held | shards)
        commits.check_queue()
        for deferred in deferred_messages:
            if shard_of(deferred.run) in shards:
                commits.send_deferred(deferred)
        self.recovery.start(interrupted, crashed)
        self.unblocker.start(shards)
        self.code_checks.start(unchecked)
        if LEADER in shards:
            self.allowances.open()
            self.tasks.queues.review()
        self.timers.open()
        self.retention.open()

    def give_up(self, shards: frozenset[int]) -> None:
        """Between batches: forget all that is in memory of these shards, since another node will change them."""
        held = self.store.shards
        held.hold(held.held - shards)
        self.commits.discard(lambda item: isinstance(item[0], Finish) and not held.holds(item[0].id))
        self.commits.check_queue()
        self.executor.drop_foreign()
        self.runs.drop_foreign()
        self.locks.drop_foreign()
        if LEADER in shards:
            self.devices.forget()
            self.tasks.queues.forget()

    async def close(self, grace_seconds: float = GRACE_SECONDS) -> None:
        """Give the steps that are under way a moment to return, commit, and close the store."""
        if self.node:
            await self.node.give_notice()
        self.containment.close()
        self.alarms.close()
        self.recovery.close()
        self.code_checks.close()
        await self.executor.close(grace_seconds)
        if self._timekeeper:
            self._timekeeper.close()
        await (self.node.leave() if self.node else self.loop.stop())
        self.deadlines.close()
        self.watches.close()
        self.replays.close()
        self.queries.close()
        self.runs.close()
        self.atomics.close()
        self.runner.close()
        try:
            await self.store.close()
        finally:
            await self.lifespans.close()

    def new_id(self) -> str:
        self._last_id = not_before(self._last_id + 1, self.clock.wall())
        return generated_id(self._last_id, self._rng.randbytes(8))
