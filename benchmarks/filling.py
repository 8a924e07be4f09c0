"""Many runs through the embedded engine, and a large store for the benchmarks that read one."""

import asyncio
import time
import uuid

from mqttflow import Engine, Status, Workflow


async def step(i):
    return {"i": i, "v": "x" * 64}


class Chain(Workflow):
    async def run(self, ctx):
        for i in range(ctx.input):
            await ctx.step("step", step, i)


async def each(count, action, in_flight=64):
    """Seconds for `action(n)` on every n below `count`."""
    numbers, began = iter(range(count)), time.perf_counter()

    async def client():
        for n in numbers:
            await action(n)

    await asyncio.gather(*(client() for _ in range(in_flight)))
    return time.perf_counter() - began


async def start_many(engine, workflow, input, count):
    await each(count, lambda n: engine.start(workflow, input, id=f"run-{n}"), 2000)


async def run_many(engine, count, in_flight=64):
    """Runs a second, under random ids as clients choose them."""

    async def run(_):
        await (await engine.start(Chain, 3, id=uuid.uuid4().hex)).result()

    return count / await each(count, run, in_flight)


async def until_all(engine, status):
    while any(found is not status for _, found in await engine.service.runtime.store.counts()):
        await asyncio.sleep(0.005)


async def fill(data, count):
    """Complete `count` runs of three steps, `run-0` and up, through the engine itself."""
    async with Engine([Chain], data) as engine:
        await start_many(engine, Chain, 3, count)
        await until_all(engine, Status.COMPLETED)
