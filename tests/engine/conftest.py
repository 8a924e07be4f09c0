import gc
from contextlib import AsyncExitStack

import pytest

from mqttflow import Workflow
from mqttflow.testing import TestEngine

from . import effects


@pytest.fixture(params=[10_000, 0], ids=["cached", "replayed"])
def cached_runs(request):
    return request.param


@pytest.fixture
async def serve(cached_runs):
    """Opens an engine. Each test that uses it runs twice, once with a replay at every wake-up."""
    async with AsyncExitStack() as engines:

        async def serve(*workflows, **settings):
            return await engines.enter_async_context(TestEngine(workflows, cached_runs=cached_runs, **settings))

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
