"""Steps and runs keep out of each other's way: no shared state, and no shared stall."""

import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

import pytest

from mqttflow import Workflow
from mqttflow.testing import TestEngine
from tests.runtime.effects import blocked, do, done, failure, flow, held_thread, open_all
from tests.support.polling import until

PATIENCE = 20


@dataclass
class Box:
    label: str = ""


async def appends(ctx):
    results = {"a": 1}
    await ctx.step("s", lambda: results.update(done=done.append("ran")))


async def assigns_item(ctx):
    seen = {}

    def body(txn):
        done.append("ran")
        seen["a"] = 1

    await ctx.atomic("s", body)


async def assigns_field(ctx):
    box = Box()

    async def body():
        done.append("ran")
        box.label += "x"

    await ctx.race(only=ctx.step("s", body))


async def rebinds(ctx):
    count = 0

    def body():
        nonlocal count
        done.append("ran")
        count += 1

    await ctx.step("s", body)


class ChangesItself(Workflow):
    def collect(self):
        done.append("ran")
        self.items.append(1)

    async def run(self, ctx):
        self.items = []
        await ctx.step("s", self.collect)


@pytest.mark.parametrize(
    ("run", "what"),
    [
        (appends, "results"),
        (assigns_item, "seen"),
        (assigns_field, "box.label"),
        (rebinds, "count"),
        (ChangesItself, "self.items"),
    ],
)
async def test_a_body_that_changes_the_runs_state_fails_and_is_not_retried(play, run, what):
    error = await failure(await play(run))
    assert error.type == "UsageError"
    assert f"changes {what} at {__file__}" in error.message
    assert done == ["ran"]


async def test_a_body_may_change_its_arguments_a_client_and_what_is_outside_the_run(play):
    calls = []

    class Client:
        def update(self, value):
            return value

    def extend(items):
        items.append(2)
        calls.append("extend")
        return items

    async def run(ctx):
        client, mine = Client(), [1]
        return await ctx.step("a", extend, mine), await ctx.step("b", lambda: client.update(mine))

    assert await (await play(run)).result("r") == ([1, 2], [1])
    assert calls == ["extend"]


async def quick(ctx):
    return await ctx.step("quick", lambda: "fine")


async def test_steps_that_hang_leave_other_workflows_their_threads(serve):
    async def hangs(ctx):
        await do(ctx, "dead service", held_thread)

    engine = await serve(flow(hangs), flow(quick, "Other"), step_threads=2, patience=0.05)
    for _ in range(3):
        await engine.start("Flow")
    await engine.start("Other", id="other")
    assert await engine.result("other") == "fine"
    assert done == []
    open_all()
    await until(lambda: len(done) == 3)


@pytest.fixture
def cut_short():
    """The call would also be stopped when it returned by itself."""
    began = time.monotonic()
    yield
    assert time.monotonic() - began < PATIENCE


def wait_for_a_socket(*_):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.settimeout(PATIENCE)
        ours.recv(1)


def wait_for_a_lock(*_):
    threading.Event().wait(PATIENCE)


async def blocks_in_run(ctx):
    wait_for_a_lock()


async def blocks_in_atomic(ctx):
    await ctx.atomic("a", wait_for_a_socket)


@pytest.mark.parametrize(("run", "line"), [(blocks_in_run, ".wait(PATIENCE)"), (blocks_in_atomic, ".recv(1)")])
async def test_a_blocking_call_is_interrupted_and_blocks_only_its_run(run, line, cut_short):
    async with TestEngine([flow(run)]) as engine:
        engine.runtime.core.runner.watchdog.seconds = 0.2
        await engine.start("Flow", id="r")
        assert line in (await blocked(engine)).message


async def test_an_async_step_that_holds_the_loop_fails_with_its_line(cut_short):
    async def body():
        wait_for_a_socket()

    async def run(ctx):
        await ctx.step("fetch", body)

    async with TestEngine([flow(run)]) as engine:
        engine.runtime.core.executor.guard.seconds = 0.2
        await engine.start("Flow", id="r")
        error = await failure(engine)
    assert error.type == "UsageError"
    assert ".recv(1)" in error.message
    assert "plain `def`" in error.message


HUNG = """
import asyncio, threading, mqttflow

began = threading.Event()

class Hangs(mqttflow.Workflow):
    async def run(self, ctx):
        await ctx.step("hang", lambda: (began.set(), threading.Event().wait()))

async def main():
    async with mqttflow.Engine([Hangs], data="data") as engine:
        await engine.start(Hangs)
        await asyncio.to_thread(began.wait)

asyncio.run(main())
"""


def test_a_hung_step_does_not_keep_the_process_from_ending(tmp_path):
    assert subprocess.run([sys.executable, "-c", HUNG], cwd=tmp_path, timeout=30).returncode == 0
