import gc
from contextlib import AsyncExitStack

import pytest

from mqttflow import Workflow
from mqttflow.testing import TestEngine
from tests.support.postgres import Postgres

from . import effects
from .runs.reused_connections import ReusedConnection
from .runs.two_nodes import TwoNodes, empty

# Their tests also run on two nodes, under the id "cluster". Leave those out with `-k "not cluster"`.
ON_TWO_NODES = {
    "test_atomics",
    "test_backlogs",
    "test_bulk",
    "test_cancel",
    "test_children",
    "test_code_checks",
    "test_continue_as_new",
    "test_costs",
    "test_deadlines",
    "test_emit",
    "test_finding",
    "test_growth",
    "test_limits",
    "test_locks",
    "test_messages",
    "test_on_error",
    "test_on_mismatch",
    "test_pausing",
    "test_properties",
    "test_rerun",
    "test_rerun_time",
    "test_resume",
    "test_retained_reads",
    "test_retention",
    "test_run_triggers",
    "test_schedules",
    "test_shared_keys",
    "test_signals",
    "test_starting",
    "test_state",
    "test_task_queues",
    "test_tags",
    "test_timers",
    "test_updates",
}
# These look into LMDB's file, hand a message to a node that does not lead, or need all input to come in one queue.
ONE_NODE_ONLY = {
    "test_a_signal_after_the_deadline_is_refused_although_the_timer_has_not_fired",
    "test_a_fast_emitter_or_a_slow_reader_loses_chunks_and_no_event",
    "test_a_wrong_emit_fails_its_step_although_nobody_listens",
    "test_each_attempt_counts_from_one_and_ends_before_its_outcome",
    "test_a_failed_commit_loses_neither_question_nor_answer",
    "test_a_late_message_follows_those_that_the_run_leaves_unread",
    "test_an_expired_run_leaves_no_record_behind",
    "test_the_file_stops_growing_under_steady_load",
    "test_large_outputs_are_stored_once_and_shown_by_reference",
}


def pytest_generate_tests(metafunc):
    if "setup" in metafunc.fixturenames:
        module, test = metafunc.module.__name__.rpartition(".")[2], metafunc.function.__name__
        on_two = "serve" in metafunc.fixturenames and module in ON_TWO_NODES and test not in ONE_NODE_ONLY
        on_two = on_two and not metafunc.definition.get_closest_marker("one_node")
        metafunc.parametrize("setup", ["cached", "replayed", *["cluster"] * on_two])


@pytest.fixture
def cached_runs(setup):
    return 0 if setup == "replayed" else 10_000


@pytest.fixture(scope="session")
def nodes_database():
    with Postgres() as server:
        yield server.url("postgres")


@pytest.fixture
def database_url(request, setup, monkeypatch):
    if setup == "cluster":
        empty(url := request.getfixturevalue("nodes_database"))
        ReusedConnection.reset_all()
        monkeypatch.setattr("psycopg.AsyncConnection", ReusedConnection)
        return url
    return None


@pytest.fixture
async def serve(cached_runs, database_url):
    """Opens an engine. Each test that uses it runs on LMDB twice, once with a replay at every wake-up."""
    async with AsyncExitStack() as engines:

        async def serve(*workflows, **settings):
            kind = TwoNodes if database_url else TestEngine
            return await engines.enter_async_context(kind(workflows, database_url, cached_runs=cached_runs, **settings))

        yield serve
        effects.open_all()


@pytest.fixture
def play(serve):
    """Starts a function `run(ctx)` as the run "r" of the workflow "Flow", and returns the engine once it settles."""

    async def play(run, input=None, others=(), **settings):
        workflow = run if isinstance(run, type) and issubclass(run, Workflow) else effects.flow(run)
        engine = await serve(workflow, *others, **settings)
        await engine.start(workflow, input, id="r")
        await engine.settle()
        return engine

    return play


@pytest.fixture(autouse=True)
def fresh_effects():
    effects.reset()
    yield
    gc.collect(0)


def pytest_collection_modifyitems(items):
    """A coroutine that was never awaited, or an error in a finalizer, is a fault of the engine's."""
    for item in items:
        if item.module.__package__ == __package__:
            item.add_marker(pytest.mark.filterwarnings("error::RuntimeWarning"))
            item.add_marker(pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning"))
