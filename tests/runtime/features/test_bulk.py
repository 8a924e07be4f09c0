import asyncio

import pytest

from mqttflow import Rejected, Trigger, Workflow
from mqttflow.runtime.model.bulk import Bulk, BulkPage
from mqttflow.runtime.model.messages import BulkAnswer, ContinueBulk, InBulk
from mqttflow.runtime.runs.cache import RunCache
from tests.support.damaged_messages import damage_first

RUNS = 12


class Tally(Workflow):
    async def run(self, ctx):
        ctx.progress(ctx.input or 0)
        ctx.continue_as_new((ctx.input or 0) + await ctx.signal("add"))


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr("mqttflow.topics.bulk.PAGE_RUNS", 2)
    monkeypatch.setattr("mqttflow.topics.finding.READ_RUNS", 5)


@pytest.fixture
async def engine(serve):
    engine = await serve(Tally)
    await asyncio.gather(*(engine.start(Tally, id=f"r{n}", tags={"site": "north"}) for n in range(RUNS)))
    await engine.start(Tally, id="elsewhere")
    await engine.settle()
    return engine


async def outcome(engine, bulk):
    await engine.settle()
    state = await engine.bulk_state(bulk.id)
    return state.status, state.total, state.done, state.refused, state.skipped


async def tallies(engine):
    return sorted(state.progress for state in await engine.list(tags={"site": "north"}))


class Brake:
    """Holds back every page but the first, as if the server had died before it asked for the second."""

    def __init__(self, engine, monkeypatch):
        for runtime in engine.runtimes:
            monkeypatch.setattr(runtime.core.commits, "send_deferred", self._once(runtime.core.commits.send_deferred))
        self.held = []
        self.passed = False

    def _once(self, send):
        def once(deferred):
            self.held.append(lambda: send(deferred)) if self.passed else send(deferred)
            self.passed = True

        return once


async def test_each_run_that_matches_gets_the_command_once_although_it_continues_as_new(engine):
    bulk = await engine.bulk("signal", 5, name="add", tags={"site": "north"}, key="k")
    assert await outcome(engine, bulk) == ("completed", RUNS, RUNS, 0, 0)
    assert (await engine.bulk("signal", 5, name="add", tags={"site": "north"}, key="k")).done == RUNS
    with pytest.raises(Rejected, match="exists, and differs"):
        await engine.bulk("signal", 6, name="add", tags={"site": "north"}, key="k")
    await engine.settle()
    assert await tallies(engine) == [5] * RUNS
    assert (await engine.get("elsewhere")).progress == 0
    assert await engine.runtime.store.rows(BulkPage) == []


async def test_a_bulk_command_goes_on_after_a_crash_and_skips_what_no_longer_matches(engine, monkeypatch):
    Brake(engine, monkeypatch)
    bulk = await engine.bulk("signal", 1, name="add", prefix="r", status="waiting")
    assert await outcome(engine, bulk) == ("running", RUNS, 2, 0, 0)
    await engine.cancel(next(state.id for state in await engine.list(prefix="r") if not state.progress))
    await engine.start(Tally, id="r-later")
    await engine.crash()
    assert await outcome(engine, bulk) == ("completed", RUNS, RUNS - 1, 0, 1)
    assert await tallies(engine) == [0] + [1] * (RUNS - 1)
    assert (await engine.get("r-later")).progress == 0


async def test_a_stopped_bulk_command_leaves_the_other_runs_alone(engine, monkeypatch):
    brake = Brake(engine, monkeypatch)
    bulk = await engine.bulk("cancel", {"force": True}, prefix="r")
    await engine.settle()
    assert (await engine.stop_bulk(bulk.id)).status == "stopped"
    brake.held.pop()()
    assert await outcome(engine, bulk) == ("stopped", RUNS, 2, 0, 0)
    assert await engine.count(status="cancelled") == 2
    assert await engine.runtime.store.rows(BulkPage) == []


@pytest.mark.parametrize(
    ("lost", "refused", "reached"), [(InBulk, 1, RUNS - 1), (BulkAnswer, 1, RUNS), (ContinueBulk, 0, RUNS)]
)
async def test_a_bulk_command_ends_although_one_of_its_messages_is_damaged(engine, monkeypatch, lost, refused, reached):
    damaged = damage_first(monkeypatch, lost)
    bulk = await engine.bulk("signal", 1, name="add", prefix="r")
    async with asyncio.timeout(30):  # The repair goes on beside the commit loop, where `settle` does not look.
        while (counts := await outcome(engine, bulk))[0] == "running":
            await asyncio.sleep(0)
    assert damaged
    assert counts == ("completed", RUNS, RUNS - refused, refused, 0)
    assert await tallies(engine) == [0] * (RUNS - reached) + [1] * reached


async def test_a_run_on_which_the_engine_fails_is_refused_and_the_others_get_the_command(engine, monkeypatch):
    change = RunCache.change

    def fail_for_one(self, loaded, **options):
        if loaded.run.id == "r4":
            raise RuntimeError("a bug in the engine")
        return change(self, loaded, **options)

    monkeypatch.setattr(RunCache, "change", fail_for_one)
    bulk = await engine.bulk("signal", 1, name="add", prefix="r")
    assert await outcome(engine, bulk) == ("completed", RUNS, RUNS - 1, 1, 0)
    [refusal] = (await engine.bulk_state(bulk.id)).refusals
    assert (refusal.id, refusal.message) == ("r4", "internal error; see the server's log")
    assert await tallies(engine) == [0] + [1] * (RUNS - 1)


async def test_refusals_are_counted_and_the_first_are_kept(engine):
    await engine.cancel("r3")
    bulk = await engine.bulk("signal", 1, name="add", prefix="r")
    assert await outcome(engine, bulk) == ("completed", RUNS, RUNS - 1, 1, 0)
    assert [(each.id, each.code) for each in (await engine.bulk_state(bulk.id)).refusals] == [("r3", "finished")]


async def test_a_dry_run_only_counts_and_a_command_without_a_filter_is_refused(engine):
    counted = await engine.bulk("cancel", workflow=Tally, dry_run=True)
    assert (counted.id, counted.status, counted.total) == (None, "dry_run", RUNS + 1)
    for filters in ({}, {"tags": {}}, {"status": []}, {"workflow": Tally, "prefix": ""}, {"parent": None}):
        with pytest.raises(Rejected, match=r"needs a filter|is empty"):
            await engine.bulk("cancel", **filters)
    with pytest.raises(Rejected, match="262,144 bytes at most"):
        await engine.bulk("signal", "x" * 2**18, name="add", workflow=Tally)
    assert await engine.runtime.store.rows(Bulk) == []
    assert await engine.count(status="waiting") == RUNS + 1


async def test_a_triggers_first_run_is_not_mistaken_for_its_newest(serve):
    class Once(Workflow):
        triggers = (Trigger("go", id="t"),)

        async def run(self, ctx):
            if not ctx.input.payload:
                await ctx.signal("add")

    engine = await serve(Once)
    for payload in (b"end", b""):
        await engine.publish("go", payload)
        await engine.settle()
    assert await outcome(engine, await engine.bulk("cancel", status="completed")) == ("completed", 1, 0, 1, 0)
    assert (await engine.get("t~2")).status == "waiting"


async def test_runs_are_paused_resumed_and_rerun_in_bulk_and_keep_their_tags(engine):
    north = {"tags": {"site": "north"}}
    all_done = ("completed", RUNS, RUNS, 0, 0)
    assert await outcome(engine, await engine.bulk("pause", {"reason": "maintenance"}, **north)) == all_done
    assert await engine.count(status="paused") == RUNS
    assert await outcome(engine, await engine.bulk("resume", status="paused")) == all_done
    assert (await engine.bulk("rerun", {"from": None, "dry_run": True}, **north)).status == "dry_run"
    attempts = {state.id: state.attempt for state in await engine.list(**north)}
    assert await outcome(engine, await engine.bulk("rerun", {"from": None}, **north)) == all_done
    rerun = await engine.list(status="waiting", **north)
    assert {state.id: state.attempt - 1 for state in rerun} == attempts
