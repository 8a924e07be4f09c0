from pathlib import Path
from typing import ClassVar

from mqttflow import Retry, Trigger, Workflow


class Echo(Workflow):
    async def run(self, ctx):
        return await ctx.step("a/b", lambda value: value, ctx.input)


class Brief(Echo):
    retention = "300ms"


class Collect(Workflow):
    input = int
    signals: ClassVar = {"press": str}

    async def run(self, ctx):
        return [await ctx.signal("press") for _ in range(ctx.input)]


class Needs(Workflow):
    async def run(self, ctx):
        await ctx.step("read", lambda path: Path(path).read_text(), ctx.input)
        await ctx.signal("never")


class Ask(Workflow):
    async def run(self, ctx):
        retry = Retry(attempts=20, delay=0, jitter=0)
        reply = await ctx.request("rpc/in", "?", reply="rpc/{who}/out", match={"id": 7}, timeout=0.3, retry=retry)
        return [reply.params, reply.json]


class Listen(Workflow):
    async def run(self, ctx):
        heard = []
        async with (
            ctx.subscribe("dev/+", where=lambda message: message.json > 0, retained=ctx.input) as inbox,
            ctx.subscribe("+/a"),
        ):
            await ctx.publish("dev/own", "5", qos=2)
            async for message in inbox:
                if message.json == 9:
                    return heard
                heard.append(message.json)
        return None


class Raw(Workflow):
    """Takes bytes."""

    input = bytes
    signals: ClassVar = {"more": bytes}

    async def run(self, ctx):
        return ctx.input + await ctx.signal("more")


class Large(Workflow):
    async def run(self, ctx):
        return await ctx.step("make", lambda size: "x" * size, ctx.input)


class Named(Workflow):
    async def run(self, ctx):
        for name in ctx.input:
            await ctx.step(name, lambda memo: memo.cost(usd=2) or memo.idempotency_key)
        ctx.progress({"done": len(ctx.input)})
        await ctx.signal("go", timeout="1h")
        await ctx.step("fail", int, "one")


class Tell(Workflow):
    async def run(self, ctx):
        for message in ctx.input:
            await ctx.publish(**message)


class Call(Workflow):
    async def run(self, ctx):
        topic = f"plug/{ctx.id}"
        return (await ctx.request(f"{topic}/cmnd", "?", reply=f"{topic}/stat", timeout="1h")).text


class Everything(Workflow):
    """The topics of all messages, up to `end`."""

    async def run(self, ctx):
        async with ctx.subscribe("#", retained=True) as inbox:
            await ctx.publish("ready")
            topics = []
            while (message := await inbox.next()).topic != "end":
                topics.append(message.topic)
        return topics


class Count(Workflow):
    triggers = (Trigger("gate/{name}", id="gate-{name}", if_running="signal"),)

    async def run(self, ctx):
        return [ctx.input.text, (await ctx.signal("message")).text, (await ctx.signal("message")).text]


class Alarm(Workflow):
    triggers = (Trigger("cold/{unit}/temp", where=lambda message: message.json > 8, id="hot-{unit}"),)

    async def run(self, ctx):
        return [ctx.input.json, await ctx.signal("ack")]
