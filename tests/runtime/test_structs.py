"""Structs that are often assigned to keep all that a struct otherwise does."""

import gc

import pytest
from msgspec import Struct

from mqttflow.runtime.model.records import Cause, Turn


def test_a_field_can_be_assigned_and_no_other_attribute():
    turn = Turn(1, Cause.START, 0)
    turn.steps = 3
    assert turn == Turn(1, Cause.START, 0, steps=3)
    with pytest.raises(AttributeError):
        turn.step = 3


async def test_the_collector_tracks_each_such_struct_that_may_be_in_a_cycle(play):
    """Only a tracked object is listed by `get_objects`."""
    tracked = set()

    async def look():
        tracked.update(map(type, gc.get_objects()))

    async def run(ctx):
        later = ctx.step("later", look)
        await ctx.step("look", look)
        await later

    await play(run)
    marked = {cls for cls in Struct.__subclasses__() if "__setattr__" in vars(cls) and cls.__struct_config__.gc}
    assert len(marked) > 5 and marked <= tracked
