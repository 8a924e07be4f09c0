"""These run in real time, on an `Engine`, because the test kit's clock knows no pauses."""

import asyncio
import time

import pytest

from mqttflow import Engine, RunFailed
from tests.runtime.effects import flow


async def test_a_pause_of_the_event_loop_is_not_the_steps_time(tmp_path):
    began, paused = asyncio.Event(), asyncio.Event()

    async def body():
        began.set()
        await paused.wait()
        await asyncio.sleep(0.02)
        return "in time"

    async with Engine([flow(lambda ctx: ctx.step("s", body, timeout="500ms"))], tmp_path) as engine:
        handle = await engine.start("Flow")
        await began.wait()
        time.sleep(0.6)
        paused.set()
        assert await handle.result() == "in time"


async def test_a_result_that_was_ready_wins_over_a_timeout_that_is_due(tmp_path):
    loop = asyncio.get_running_loop()

    def body():
        loop.call_soon_threadsafe(time.sleep, 0.1)
        time.sleep(0.01)
        return "in time"

    async with Engine([flow(lambda ctx: ctx.step("s", body, timeout="80ms"))], tmp_path) as engine:
        assert await (await engine.start("Flow")).result() == "in time"


async def test_a_step_that_holds_the_loop_itself_spends_its_own_time(tmp_path):
    async def body():
        time.sleep(0.6)
        await asyncio.sleep(0.1)

    async with Engine([flow(lambda ctx: ctx.step("s", body, timeout="300ms"))], tmp_path) as engine:
        engine.service.runtime.core.executor.guard.seconds = 2
        with pytest.raises(RunFailed, match="StepTimeout"):
            await (await engine.start("Flow")).result()


async def test_waiting_while_other_steps_compute_is_not_the_steps_time(tmp_path):
    def body():
        until = time.thread_time() + 0.03
        while time.thread_time() < until:
            pass

    async with Engine([flow(lambda ctx: ctx.step("s", body, timeout="600ms"))], tmp_path) as engine:
        handles = await asyncio.gather(*(engine.start("Flow") for _ in range(32)))
        assert [await handle.result() for handle in handles] == [None] * 32


async def test_a_step_that_computes_without_end_times_out(tmp_path):
    def body(memo):
        while not memo.cancelled:
            pass

    async with Engine([flow(lambda ctx: ctx.step("s", body, timeout="50ms"))], tmp_path) as engine:
        for handle in await asyncio.gather(*(engine.start("Flow") for _ in range(3))):
            with pytest.raises(RunFailed, match="StepTimeout"):
                await handle.result()
