"""Raises an alarm when a freezer stays too warm or its sensor falls silent, and escalates until it is heard.

Sensors publish degrees Celsius as text on `cold/<unit>/temp`. Nobody starts these workflows: the readings do.
Watch it on simulated devices with `python -m examples.simulations.freezers`.
"""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle

from mqttflow import Context, Message, Trigger, WaitTimeout, Workflow

LIMIT_CELSIUS = -15
ON_CALL = ["technician", "shift-lead", "manager"]

HELD_FOR = os.environ.get("HELD_FOR", "10m")  # An open door is no alarm.
SILENT_FOR = os.environ.get("SILENT_FOR", "5m")
ESCALATE_AFTER = os.environ.get("ESCALATE_AFTER", "15m")


def celsius(reading: Message) -> float:
    """NaN, which is neither warm nor cold, for a broken sensor's `nan` or `unavailable`."""
    try:
        return float(reading.text)
    except ValueError:
        return math.nan


@dataclass
class Trouble:
    unit: str
    what: str


class Alarm(Workflow):
    """Pages one person after another. It goes on when the trouble is over, until somebody acknowledges."""

    input = Trouble

    async def run(self, ctx: Context[Trouble]) -> str:
        page = {"alarm": ctx.id, "unit": ctx.input.unit, "what": ctx.input.what}
        # One inbox for the whole alarm, so that somebody who was paged earlier can still answer.
        async with ctx.subscribe("pager/{who}/ack", match={"alarm": ctx.id}) as acks:
            on_call = cycle(ON_CALL)
            while True:
                await ctx.publish(f"pager/{next(on_call)}/page", page, expires=ESCALATE_AFTER)
                with suppress(WaitTimeout):
                    return (await acks.next(timeout=ESCALATE_AFTER)).params["who"]


class Excursion(Workflow):
    """Lasts from a unit's first warm reading to its next cold one, so one excursion raises one alarm."""

    triggers = [Trigger("cold/{unit}/temp", where=lambda each: celsius(each) > LIMIT_CELSIUS, id="excursion-{unit}")]

    async def run(self, ctx: Context[Message]) -> str:
        async with ctx.subscribe(ctx.input.topic, where=lambda each: celsius(each) <= LIMIT_CELSIUS) as cold:
            with suppress(WaitTimeout):
                await cold.next(timeout=HELD_FOR)
                return "cooled in time"
            await ctx.start(Alarm, Trouble(ctx.input.params["unit"], f"above {LIMIT_CELSIUS} degrees for {HELD_FOR}"))
            await cold.next()
            return "cooled after an alarm"


class Heartbeat(Workflow):
    """Gets each of a unit's readings as a signal, and notices when they stop."""

    triggers = [
        Trigger(
            "cold/{unit}/temp",
            where=lambda each: math.isfinite(celsius(each)),
            id="heartbeat-{unit}",
            if_running="signal",
        )
    ]

    async def run(self, ctx: Context[Message]) -> None:
        for _ in range(1000):
            try:
                await ctx.signal("message", timeout=SILENT_FOR)
            except WaitTimeout:
                await ctx.start(Alarm, Trouble(ctx.input.params["unit"], f"no reading for {SILENT_FOR}"))
                await ctx.signal("message")
        ctx.continue_as_new(ctx.input)  # The history stays short, however many years this runs.
