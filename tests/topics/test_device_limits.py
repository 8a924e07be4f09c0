"""What no broker has a part in, on the test engine's clock."""

from mqttflow import Trigger, Workflow
from mqttflow.runtime.commit.participant import OnCommit
from mqttflow.testing import TestEngine

from .app import Alarm


class Loop(Workflow):
    triggers = (Trigger("#"),)

    async def run(self, ctx):
        await ctx.publish("again")


class Idle(Workflow):
    async def run(self, ctx):
        async with ctx.subscribe("dev/#"):
            await ctx.signal("never")


async def test_unwanted_readings_cause_no_commit():
    async with TestEngine([Alarm]) as engine:
        await engine.settle()
        commits = []
        engine.runtime.join(OnCommit(commits.append))
        for topic in ("cold/a/temp", "other") * 500:
            engine.broker.publish(topic, 4)
        await engine.settle()
        assert commits == []
        await engine.publish("cold/a/temp", 9)
        assert commits


async def test_a_loop_of_triggers_meets_a_visible_limit():
    async with TestEngine([Loop]) as engine:
        await engine.publish("go")
        assert len(engine.broker.published("again")) == 101
        assert [each.code for each in await engine.runtime.newest_rejections()] == ["too_large"]


async def test_an_inbox_that_overflows_is_reported():
    async with TestEngine([Idle], max_unread_signals=2) as engine:
        await engine.start(Idle)
        for _ in range(3):
            await engine.publish("dev/a")
        assert [(each.topic, each.code) for each in await engine.runtime.newest_rejections()] == [
            ("dev/a", "too_large")
        ]
