import asyncio

from mqttflow import Workflow


class Count(Workflow):
    async def run(self, ctx):
        await ctx.step("before", asyncio.sleep, ctx.random.random() / 50)  # Spreads the runs over many commits.
        count = await ctx.atomic("add", add_one)
        await ctx.step("after", asyncio.sleep, 0)
        return count


def add_one(txn):
    count = (txn.tables.Counter.get("runs") or {"count": 0})["count"] + 1
    txn.tables.Counter.put({"id": "runs", "count": count})
    return count
