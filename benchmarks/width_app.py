"""The workflows that `benchmarks.width` times. Each has three steps."""

from dataclasses import dataclass
from datetime import datetime

from mqttflow import Workflow


@dataclass
class Line:
    sku: str
    count: int


@dataclass
class Order:
    id: str
    placed: datetime
    lines: list[Line]


def plain(value):
    return value


async def echo(value):
    return value


def add_one(txn):
    counter = txn.tables.Counters.get("runs") or {"id": "runs", "n": 0}
    txn.tables.Counters.put({**counter, "n": counter["n"] + 1})


class AsyncSteps(Workflow):
    async def run(self, ctx):
        for _ in range(3):
            await ctx.step("step", echo, ctx.input)


class PlainSteps(Workflow):
    async def run(self, ctx):
        for _ in range(3):
            await ctx.step("step", plain, ctx.input)


class Atomics(Workflow):
    async def run(self, ctx):
        for _ in range(3):
            await ctx.atomic("count", add_one)


class Typed(AsyncSteps):
    input = Order


class OneStep(Workflow):
    async def run(self, ctx):
        await ctx.step("step", echo, ctx.input)


class Children(Workflow):
    async def run(self, ctx):
        for _ in range(3):
            await ctx.child(OneStep)
