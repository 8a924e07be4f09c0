"""Workflows whose results show whether anything was lost or repeated."""

import asyncio
import os
import secrets
import signal
from pathlib import Path

from mqttflow import Retry, Trigger, WaitTimeout, Workflow

PARTS, READINGS = 3, 2


def execute(run, step):
    """Leaves a line for each execution, and returns what tells it from the others."""
    token = secrets.token_hex(6)
    with Path("executions.log").open("a") as log:
        log.write(f"\n{run} {step} {token} .")
    return token


def count(txn, id):
    for key in (id, "all"):
        times = (txn.tables.Counts.get(key) or {"times": 0})["times"] + 1
        txn.tables.Counts.put({"id": key, "times": times})


class Order(Workflow):
    async def run(self, ctx):
        async with ctx.subscribe(f"meters/{ctx.id}") as inbox:
            first = await ctx.step("first", execute, ctx.id, "first")
            await ctx.atomic("count", count, ctx.id)
            parts = [await ctx.signal("part") for _ in range(PARTS)]
            readings = set()
            while len(readings) < READINGS:  # A device's message has no key, so it may come twice.
                readings.add((await inbox.next()).json)
        second = await ctx.step("second", execute, ctx.id, "second")
        await ctx.publish(f"shipped/{ctx.id}", second)
        return {"first": first, "second": second, "parts": parts}


class Echo(Workflow):
    async def run(self, ctx):
        return ctx.input


class Size(Workflow):
    async def run(self, ctx):
        return len(ctx.input)


class Deadly(Workflow):
    """Its own code ends the process, as a crash in native code would."""

    async def run(self, ctx):
        await ctx.sleep(ctx.input)
        if not os.access("mended", os.F_OK):
            os.kill(os.getpid(), signal.SIGKILL)
        return "survived"


def flaky(memo):
    if memo.attempt == 1:
        raise ConnectionError("try again")
    memo.cost(tokens=3)
    return secrets.token_bytes(20_000)


def touch(txn, slot):
    txn.tables.Slots.put({"id": slot, "by": secrets.token_hex(8)})


class Alarm(Workflow):
    triggers = (Trigger("alarms/{unit}", id="alarm-{unit}", if_running="signal"),)

    async def run(self, ctx):
        await ctx.sleep(0.05)


class Everything(Workflow):
    async def run(self, ctx):
        n, again = ctx.input
        if again:
            await ctx.signal("go")
            ctx.continue_as_new([n, False])
        await asyncio.gather(
            ctx.step("flaky", flaky, retry=Retry(attempts=2)),
            ctx.step("shared", secrets.token_hex, key=f"shared-{n // 4}"),
            ctx.child(Echo, n),
        )
        async with ctx.lock(f"lock-{n // 2}"):
            await ctx.atomic("touch", touch, str(n % 50))
        await ctx.race(soon=ctx.sleep(0.01), never=ctx.signal("never"))
        ctx.progress(n)
        try:
            await ctx.request(f"ask/{ctx.id}", n, reply=f"answer/{ctx.id}", timeout=1)
        except WaitTimeout:
            await ctx.publish("unanswered", n, retain=True, expires=5)
        if n % 7 == 0:
            raise ValueError("some runs fail")
