"""A snapshot copies a table's rows all at once, and still finds changes and keeps shared rows shared."""

import pytest

from mqttflow import Workflow
from tests.runtime.effects import done, failure


@pytest.mark.parametrize("by_key", [False, True])
async def test_a_change_to_one_of_many_rows_is_found_and_never_reaches_the_run(play, by_key):
    class Table(Workflow):
        async def body(self):
            self.rows[40]["n"] = -1

        async def run(self, ctx):
            rows = [{"n": n} for n in range(50)]
            self.rows = dict(enumerate(rows)) if by_key else rows
            try:
                await ctx.step("s", self.body)
            finally:
                done.append(self.rows[40]["n"])

    engine = await play(Table)
    assert "changes self.rows" in (await failure(engine)).message and set(done) == {40}


@pytest.mark.parametrize("first", ["chosen", "rows"])
async def test_one_of_many_rows_is_the_same_object_wherever_a_step_finds_it(play, first):
    class Table(Workflow):
        async def body(self):
            return self.chosen is self.rows[7] is self.rows[-1]

        async def run(self, ctx):
            setattr(self, first, None)  # Attributes are copied in the order in which they were first set.
            rows = [{"n": n} for n in range(50)]
            self.rows, self.chosen = [*rows, rows[7]], rows[7]
            return await ctx.step("s", self.body)

    assert await (await play(Table)).result("r") is True
