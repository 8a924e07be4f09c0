"""The workflow that `benchmarks.cluster` measures."""

import time

from mqttflow import Workflow

STEPS = 3


async def step(i, burn_seconds):
    until = time.thread_time() + burn_seconds
    while burn_seconds and time.thread_time() < until:
        pass
    return {"i": i, "v": "x" * 64}


class Chain(Workflow):
    async def run(self, ctx):
        return [await ctx.step("step", step, i, ctx.input) for i in range(STEPS)]
