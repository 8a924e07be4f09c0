"""When an attempt on a worker is over: its lease, its timeout, a lost offer, and what waits for its end."""

import asyncio

import pytest

from mqttflow import Limit
from mqttflow.runtime.model.tasks import TaskReport
from mqttflow.runtime.testing import SteeredRuntime
from mqttflow.testing import TestEngine
from tests.runtime.commit.behind_a_broker import Backlog
from tests.runtime.effects import blocked, failure, flow, status

from .test_task_queues import LABEL, Workers, answer, label

RETURNED = TaskReport(returned=True)


@pytest.fixture
async def begin(monkeypatch):
    monkeypatch.setattr(SteeredRuntime, "TASKS_IN_PROCESS", False)
    engines = []

    async def begin(workflow):
        engines.append(engine := await TestEngine([workflow]).__aenter__())
        await engine.start(workflow, id="r")
        await engine.settle()
        return engine, Workers(engine)

    yield begin
    for engine in engines:
        await engine.__aexit__(None, None, None)


def within(timeout):
    return flow(lambda ctx: ctx.step("label", LABEL, "cat", timeout=timeout))


@pytest.mark.parametrize("has_left", [False, True])
@pytest.mark.parametrize("workflow", [flow(label), within(5)])
async def test_no_attempt_ends_while_its_workers_reports_may_be_unread(begin, workflow, has_left):
    engine, workers = await begin(workflow)
    first = await workers.poll(lease=3)
    engine.runtime.add_source(backlog := Backlog())
    backlog.engine, backlog.is_open = engine, False
    if has_left:
        workers.tasks.leave("gpu", "a", 1_500_000)
    await engine.skip("1m")
    backlog.flush()
    await engine.skip(1)  # A broker that was paused may pass our marker on before the report.
    assert await workers.finish(first, answer("tabby"))
    assert await engine.result("r") == "tabby"


async def test_a_timeout_goes_on_across_a_restart(begin):
    engine, workers = await begin(within(60))
    first = await workers.poll(lease=3600)
    await engine.crash(down=45)
    await workers.poll(holding=[first], lease=3600)
    await engine.skip(13)
    assert await status(engine) == "running"
    await engine.skip(3)
    assert workers.cancelled == [first.id]
    assert (await failure(engine)).type == "StepTimeout"


@pytest.mark.parametrize(("seconds", "counts"), [(9, True), (11, False)])
async def test_a_timeout_that_passed_while_the_engine_was_down_waits_for_a_result_to_be_repeated(
    begin, seconds, counts
):
    engine, workers = await begin(within(60))
    first = await workers.poll(lease=3600)
    await engine.crash(down="1h")
    await workers.poll(holding=[first], lease=3600)
    await engine.skip(seconds)
    assert await workers.finish(first, answer("tabby")) is counts


async def test_a_timeout_does_not_spend_the_retry_of_an_attempt_whose_worker_has_left(begin):
    engine, workers = await begin(within(1))
    await workers.poll(lease=3600)
    workers.tasks.leave("gpu", "a", 1_500_000)
    await engine.skip(2.2)
    assert (await workers.poll("b")).attempt == 2


async def lose_five_offers(engine, workers, *, leaving):
    for _ in range(5):
        lost = await workers.poll(lease=3600)
        if leaving:
            workers.tasks.leave("gpu", "a", 1_500_000)
        for _ in range(4):
            await workers.poll(lease=3600)
            await engine.skip(1)
        assert workers.asked_about[-1] == lost.id
        await workers.finish(lost, RETURNED)


async def test_a_worker_is_asked_about_an_offer_that_it_does_not_mention_and_that_is_no_loss(begin):
    engine, workers = await begin(flow(label))
    await lose_five_offers(engine, workers, leaving=False)
    last = await workers.poll(lease=3600)
    for _ in range(4):
        await workers.poll(holding=[last], lease=3600)
        await engine.skip(1)
    assert last.id not in workers.asked_about
    await workers.finish(last, answer("tabby"))
    assert await engine.result("r") == "tabby"


async def test_a_worker_that_comes_back_at_once_without_its_attempt_has_lost_it(begin):
    engine, workers = await begin(flow(label))
    await lose_five_offers(engine, workers, leaving=True)
    assert (await blocked(engine)).type == "CrashLoop"


async def two_labels(ctx):
    await asyncio.gather(label(ctx), label(ctx))


async def under_a_lock(ctx):
    async with ctx.lock("camera"):
        await two_labels(ctx)


@pytest.mark.parametrize("workflow", [flow(under_a_lock), flow(two_labels, limit=Limit(concurrency=1))])
async def test_what_a_run_held_is_free_after_a_forced_cancel_once_its_workers_have_stopped(begin, workflow):
    engine, workers = await begin(workflow)
    await workers.poll(capacity=4, lease=5)
    first, _ = workers.assigned
    await engine.start(workflow, id="next")
    await engine.cancel("r", force=True)
    await engine.settle()
    await engine.crash()
    await workers.finish(first, RETURNED)
    await workers.poll("b", capacity=4, lease=3600)
    assert (await status(engine), len(workers.assigned)) == ("cancelled", 2)
    await engine.skip(6)
    assert [each.run for each in workers.assigned[2:]] == ["next"] * 2
