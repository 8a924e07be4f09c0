"""The workflows that the HTTP tests serve."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, Field

from mqttflow import Retry, Workflow

broken = set()  # The runs whose step `risky` fails.


@dataclass
class Address:
    city: str


@dataclass
class Order:
    item: str
    to: Address


async def priced(item, memo):
    memo.cost(usd=0.25)
    return item.upper()


async def echo(value):
    return value


class Approve(Workflow):
    """Ships an order once it is approved."""

    input = Order
    signals: ClassVar = {"approve": {"by": str}, "note": str}

    async def run(self, ctx):
        item = await ctx.step("price", priced, ctx.input.item)
        approval = await ctx.signal("approve")
        await ctx.step("ship", echo, item)
        return {"item": item, "by": approval["by"]}


class Echo(Workflow):
    async def run(self, ctx):
        return await ctx.step("say/it", echo, ctx.input)


class Text(Workflow):
    input = str
    signals: ClassVar = {"more": str}

    async def run(self, ctx):
        return ctx.input + await ctx.signal("more") if ctx.input == "wait" else ctx.input


class Binary(Workflow):
    input = bytes

    async def run(self, ctx):
        return list(ctx.input)


class Loud(Workflow):
    """After the signal `go`, `input[0]` steps whose names sort against their order, of `input[1]` bytes each."""

    async def run(self, ctx):
        await ctx.signal("go")
        for n in range(ctx.input[0]):
            await ctx.step(f"step-{9 - n % 10}", echo, str(n).ljust(ctx.input[1]))


async def risky(id, memo):
    memo.cost(usd=1)
    if id in broken:
        raise OSError("the line is down")


class Flaky(Workflow):
    async def run(self, ctx):
        await ctx.step("risky", risky, ctx.id, retry=Retry(attempts=2, delay="1ms"))


class Family(Workflow):
    async def run(self, ctx):
        await ctx.step("price", priced, "tea")
        if ctx.input:
            await ctx.child(Family, ctx.input - 1, id=f"{ctx.id}-child")


class Again(Workflow):
    async def run(self, ctx):
        await ctx.sleep("1ms")
        if ctx.input:
            await ctx.continue_as_new(ctx.input - 1)


class Stuck(Workflow):
    async def run(self, ctx):
        await ctx.step("quick", echo, 1)
        await ctx.step("endless", asyncio.sleep, 3600)


class Listen(Workflow):
    async def run(self, ctx):
        return (await ctx.message(ctx.input)).topic


class Leaf(BaseModel):
    kind: Literal["leaf"]
    pair: tuple[int, str]


class Branch(BaseModel):
    kind: Literal["branch"]
    discriminator: int
    parts: list[Annotated["Leaf | Branch", Field(discriminator="kind")]]


class Tree(Workflow):
    name = "größe tree"
    input = Branch
    signals: ClassVar = {"approve": Leaf}

    async def run(self, ctx):
        return None


WORKFLOWS = [Approve, Echo, Text, Binary, Loud, Flaky, Family, Again, Stuck, Listen, Tree]
ORDER = {"item": "tea", "to": {"city": "Oslo"}}
