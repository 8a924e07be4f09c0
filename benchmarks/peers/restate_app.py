"""The workflows as a Restate service: an ASGI app that `peer_restate` serves."""

from datetime import timedelta

import restate
from workloads import Step, step

chain = restate.Workflow("chain")
fanout = restate.Workflow("fanout")
# Stays in memory for a prompt signal, and is suspended (the default is 1 min) when none comes.
wait = restate.Workflow("wait", inactivity_timeout=timedelta(milliseconds=100))


async def async_step(i: int) -> Step:
    """A coroutine, because the SDK sends plain functions through a thread pool."""
    return step(i)


@chain.main(name="run")
async def run_chain(ctx: restate.WorkflowContext, n: int) -> list[Step]:
    return [await ctx.run_typed("step", async_step, i=i) for i in range(n)]


@fanout.main(name="run")
async def run_fanout(ctx: restate.WorkflowContext, n: int) -> list[Step]:
    steps = [ctx.run_typed("step", async_step, i=i) for i in range(n)]
    await restate.gather(*steps)
    return [await done for done in steps]


@wait.main(name="run")
async def run_wait(ctx: restate.WorkflowContext) -> list[Step]:
    awakeable, value = ctx.awakeable(type_hint=int)
    ctx.set("awakeable", awakeable)
    return [await ctx.run_typed("step", async_step, i=await value)]


@wait.handler(name="awakeable", journal_retention=timedelta(0))
async def get_awakeable(ctx: restate.WorkflowSharedContext) -> str:
    return await ctx.get("awakeable", type_hint=str) or ""


app = restate.app([chain, fanout, wait], protocol="bidi")
