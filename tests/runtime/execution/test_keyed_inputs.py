"""A step with a key shares its result between runs, so all that it carries must be hashed by value."""

import array
import threading

import pytest

from tests.runtime.effects import done, failure, flow


class OrdinaryLine:
    def __init__(self, sku):
        self.sku = sku


def quoting(sku):
    def quote():
        return sku

    return quote


class Tensor:
    """Compares by value, and cannot be stored."""

    def __del__(self):
        pass

    def __eq__(self, other):
        return True


@pytest.mark.parametrize("make", [lambda: (id, Tensor()), lambda: (id, [object()]), lambda: (quoting(Tensor()),)])
async def test_a_key_needs_input_that_is_hashed_by_value(play, make):
    error = await failure(await play(lambda ctx: ctx.step("s", *make(), key="k")))
    assert error.type == "UsageError" and "hashed by value" in error.message and __file__ in error.message


LOCK = threading.Lock()


@pytest.mark.parametrize("make", [lambda n: array.array("b", [n]), OrdinaryLine])
async def test_a_key_tells_arrays_and_objects_apart_and_takes_a_modules_client(serve, make):
    engine = await serve(flow(lambda ctx: ctx.step("s", lambda *_: done.append(1), make(ctx.input), LOCK, key="k")))
    for id in ("first", "same"):
        await (await engine.start("Flow", 1, id=id)).result()
    await engine.start("Flow", 2, id="other")
    assert "was used before" in (await failure(engine, "other")).message and done == [1]
