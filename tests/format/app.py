"""The workflows of the stored runs. They must keep replaying, so change them only together with the store."""

import asyncio
import os
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from mqttflow import Retry, Trigger, Workflow

PAUSE = timedelta(seconds=4)
LETTERS = 1100  # More than one commit handles, so the rest become mail.


def making():
    return "MAKING_THE_STORE" in os.environ


def only_while_making(value):
    assert making(), "a finished step ran again"
    return value


async def hang():
    if making():
        await asyncio.Event().wait()
    return "landed"


def fail():
    if making():
        raise ConnectionError("not yet")
    return "mended"


def count(txn):
    times = (txn.tables.Counts.get("all") or {"times": 0})["times"] + 1
    txn.tables.Counts.put({"id": "all", "times": times})
    return times


@dataclass
class Price:
    amount: Decimal
    tags: tuple[str, ...]


class Kept(Workflow):
    """Its input names the method to run."""

    async def run(self, ctx):
        return await getattr(self, ctx.input)(ctx)

    async def in_flight(self, ctx):
        return [await ctx.atomic("count", count), await ctx.step("hang", hang)]

    async def backoff(self, ctx):
        return await ctx.step("fail", fail, retry=Retry(attempts=2, delay=PAUSE))

    async def signalled(self, ctx):
        price = await ctx.step("price", only_while_making, Price(Decimal("1.50"), ("a",)))
        return [str(price.amount), await ctx.signal("go"), await ctx.signal("early")]

    async def timer(self, ctx):
        await ctx.sleep(PAUSE)
        return "woke"

    async def wall_timer(self, ctx):
        await ctx.sleep_until(ctx.now() + PAUSE)
        return "woke"

    async def parent(self, ctx):
        return await ctx.child(Kept, "child", id="child")

    async def child(self, ctx):
        return await ctx.signal("go")

    async def holder(self, ctx):
        async with ctx.lock("door"):
            await ctx.signal("go")
            return await ctx.atomic("count", count)

    async def waiter(self, ctx):
        async with ctx.lock("door"):
            return await ctx.atomic("count", count)

    async def first_sharer(self, ctx):
        paid = await ctx.step("pay", only_while_making, "paid", key="invoice")
        await ctx.child(Kept, "child", id="gate")
        return paid

    async def late_sharer(self, ctx):
        await ctx.signal("go")
        return await ctx.step("pay", only_while_making, "paid", key="invoice")

    async def subscription(self, ctx):
        return (await ctx.message("meters/+", match={"unit": "kWh"})).json["value"]

    async def outbox(self, ctx):
        await ctx.publish("out/box", "from the outbox")
        return await ctx.signal("go")

    async def mail(self, ctx):
        await asyncio.gather(*(ctx.send("mailbox", "letter", n) for n in range(LETTERS)))
        return "sent"

    async def mailbox(self, ctx):
        return [await ctx.signal("letter") for _ in range(LETTERS)] == list(range(LETTERS))

    async def blob(self, ctx):
        data = await ctx.step("large", only_while_making, b"ab" * 100_000)
        await ctx.signal("go")
        return data.count(b"ab")

    async def blocked(self, ctx):
        await ctx.step("look", only_while_making, os.environ.get("CHANGED_CODE", "as recorded"))
        return await ctx.signal("go")

    async def failed(self, ctx):
        return await ctx.step("fail", fail)

    async def old_life(self, ctx):
        await ctx.signal("again")
        ctx.continue_as_new("child")


class Alarm(Workflow):
    triggers = (Trigger("alarms/{unit}", id="alarm-{unit}"),)

    async def run(self, ctx):
        return [ctx.input.text, await ctx.signal("go")]
