from unittest.mock import AsyncMock

import pytest

from mqttflow.runtime.commit import dispatch
from mqttflow.runtime.commit.participant import Participant
from mqttflow.runtime.execution.inboxes import Inboxes as RunInboxes
from mqttflow.runtime.execution.snapshot import Snapshot
from mqttflow.runtime.execution.waiting import Waits
from mqttflow.runtime.features import allowances, schedules
from mqttflow.runtime.features.run_triggers import RunTriggers
from mqttflow.runtime.features.tasks import service as task_service
from mqttflow.runtime.features.tasks.service import TaskService
from mqttflow.runtime.model import backlog
from mqttflow.runtime.model.entries import Signalled
from mqttflow.runtime.model.queues import Allowance
from mqttflow.runtime.model.records import StepStatus
from mqttflow.runtime.model.tasks import TaskOutcome
from mqttflow.runtime.runs.cutting import Cut
from mqttflow.runtime.runs.replying import Replier
from mqttflow.runtime.runs.rerunning import Reruns
from mqttflow.runtime.steps.streams import Emitter
from mqttflow.runtime.store.batch import Batch
from mqttflow.runtime.values.cbor import encode
from mqttflow.topics.service import Service

from .alerts import Alerts
from .broker import Broker
from .clients import Programs
from .disk import FaultyStore
from .inboxes import Inboxes
from .limits import Limits
from .mistakes import Mistakes
from .operators import Operators
from .requests import Requests
from .schedules import Schedules
from .tasks import Tasks
from .timeouts import Timeouts
from .world import World


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_every_promise_holds(first):
    assert {seed: broken for seed in range(first, first + 50) if (broken := World(seed).play())} == {}


def test_every_promise_holds_when_messages_between_runs_go_through_the_store(monkeypatch):
    monkeypatch.setattr(dispatch, "CASCADE_MESSAGES", 1)
    assert {seed: broken for seed in range(200, 250) if (broken := World(seed).play())} == {}


def test_every_promise_holds_when_backlogs_are_packed_and_batches_end_early(monkeypatch):
    monkeypatch.setattr(backlog, "FEWEST_PACKED", 1)
    monkeypatch.setattr(dispatch, "BATCH_CASCADE_MESSAGES", 2)
    assert {seed: broken for seed in range(250, 280) if (broken := World(seed).play())} == {}


def test_a_seed_repeats_its_schedule():
    def fingerprint(seed):
        world = World(seed)
        world.play()
        return world.fingerprint.digest()

    first = [fingerprint(seed) for seed in range(10)]
    assert first == [fingerprint(seed) for seed in range(10)]
    assert len(set(first)) == 10


class AcknowledgesEarly(World):
    class store_class(FaultyStore):
        """Returns from a commit at once, and writes it with the next."""

        behind = None

        def write(self, batch):
            if self.behind:
                super().write(self.behind)
            self.behind = batch if any(change.before is None for change in batch.changes) else super().write(batch)


class ShowsEventsEarly(World):
    def make_service(self, runtime):
        service = Service(runtime)

        class Early(Participant):
            async def batch_sealing(self, batch):
                service.batch_committed(batch)

        runtime.join(Early())
        return service


class CommitsTablesApart(World):
    class store_class(FaultyStore):
        async def commit(self, batch):
            if not self.dead:
                tables = Batch()
                tables.tables = batch.tables
                self.write(tables)
            await super().commit(batch)


class ForgetsOutputs(World):
    class store_class(FaultyStore):
        async def history(self, serial):
            history = await super().history(serial)
            for checkpoint in history.checkpoints.values():
                if checkpoint.status is StepStatus.COMPLETED and checkpoint.step.startswith("step"):
                    checkpoint.output = None
            return history


class DropsSignals(World):
    class store_class(FaultyStore):
        async def history(self, serial):
            history = await super().history(serial)
            for entry in history.journal:
                if isinstance(entry, Signalled):
                    entry.name = "other"
            return history


@pytest.mark.parametrize(
    ("faulty", "violation"),
    [
        (AcknowledgesEarly, "acknowledged before the commit"),
        (ShowsEventsEarly, "seen before its commit"),
        (CommitsTablesApart, "counted"),
        (ForgetsOutputs, "replay saw"),
        (DropsSignals, "were acknowledged"),
    ],
)
def test_a_planted_fault_is_caught(faulty, violation):
    assert any(violation in each for seed in range(100) for each in faulty(seed, Programs).play())


def read_first_attempts_result(report, lease, limits):
    return TaskOutcome(encode(1, limits))


async def drop_ticks(self, schedule, cron):
    schedule.waiting = ()


@pytest.mark.parametrize(
    ("scenario", "cls", "method", "faulty", "violation"),
    [
        (Inboxes, RunInboxes, "hand_over", lambda self: [], "lost silently"),
        (Timeouts, Broker, "drain", lambda self, done: done(), "a false timeout"),
        (Mistakes, Snapshot, "take", lambda self, fn, args, *_, **__: (fn, args), "a replay changed a result"),
        (Requests, Replier, "at_end", lambda *_: None, "never answered"),
        (Limits, Allowance, "room", lambda self, now: max(self.concurrency + 1 - self.holders, 0), "too many holders"),
        (Limits, allowances.Allowances, "_leave", AsyncMock(), "was not freed"),
        (Limits, Emitter, "_flush", lambda self: None, "came after the chunks"),
        (Schedules, schedules.Schedules, "_is_unfinished", AsyncMock(return_value=False), "overlapped"),
        (Schedules, schedules.Schedules, "_start_runs", drop_ticks, "a tick was lost"),
        (Operators, Waits, "postpone", lambda self, length: None, "a false timeout"),
        (Operators, Cut, "_inputs", lambda self: iter(()), "a lost signal"),
        (Operators, Reruns, "_stop", lambda *_: [], "before its last had stopped"),
        (Tasks, TaskService, "_renew", lambda self, worker, id: id in worker.held, "a healthy worker lost its lease"),
        (Tasks, task_service, "read_outcome", read_first_attempts_result, "a stale result counted"),
        (Alerts, RunTriggers, "_fire", lambda *_: None, "wrong alerts"),
    ],
    ids=[
        "inboxes end at continue_as_new",
        "timeouts wait for no input",
        "steps share the run's state",
        "an ending answers nobody",
        "a limit admits one more",
        "an ending frees no allowance",
        "chunks are never sent",
        "a schedule ignores its last run",
        "a schedule drops its ticks",
        "a pause counts against timeouts",
        "a rerun drops signals",
        "a rerun stops nothing",
        "leases are not renewed",
        "an earlier attempt's result is recorded",
        "no alert is started",
    ],
)
def test_a_planted_loss_false_timeout_or_wrong_result_is_caught(monkeypatch, scenario, cls, method, faulty, violation):
    monkeypatch.setattr(cls, method, faulty)
    assert any(violation in each for seed in range(100) for each in World(seed, scenario).play())
