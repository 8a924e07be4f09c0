import asyncio

import pytest

from examples.order_saga import Order, PlaceOrder
from mqttflow import RunCancelled, RunFailed


@pytest.fixture
async def engine(start_engine):
    engine = await start_engine([PlaceOrder])
    await engine.transaction(lambda txn: txn.tables.Stock.put({"id": "lamp", "count": 5}))
    return engine


async def trail(engine, order):
    return " ".join(step.step for step in await engine.steps(order.id)), engine.tables.Stock.get("lamp")["count"]


async def test_an_order_that_ships_undoes_nothing(engine):
    order = await engine.start(PlaceOrder, Order("lamp", 2, 100, "Oslo"), id="o")
    assert await order.result() == "parcel-o"
    assert await trail(engine, order) == ("reserve charge ship", 3)


@pytest.mark.parametrize(
    ("count", "address", "steps"),
    [(2, "Atlantis", "reserve charge ship recall refund release"), (6, "Oslo", "reserve release")],
)
async def test_a_failure_undoes_what_was_begun_last_first(engine, count, address, steps):
    order = await engine.start(PlaceOrder, Order("lamp", count, 100, address))
    with pytest.raises(RunFailed):
        await order.result()
    assert await trail(engine, order) == (steps, 5)


async def test_a_cancel_during_the_charge_refunds_it_despite_a_crash_and_a_flaky_provider(engine):
    async def charge(*_):
        await asyncio.Event().wait()

    def refund(order_id, memo):
        if memo.attempt < 3:
            raise ConnectionError

    engine.replace_step("charge", charge)
    engine.replace_step("refund", refund)
    order = await engine.start(PlaceOrder, Order("lamp", 2, 100, "Oslo"))
    await engine.settle()
    await order.cancel()
    await engine.settle()
    await engine.crash()
    with pytest.raises(RunCancelled):
        await order.result()
    assert await trail(engine, order) == ("reserve charge refund release", 5)
