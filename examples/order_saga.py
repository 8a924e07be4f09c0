"""An order that either goes through whole, or is undone step by step.

Run it with `python -m examples.order_saga`.
"""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass
from tempfile import TemporaryDirectory

from mqttflow import Context, Engine, FatalError, Memo, Retry, RunFailed, Transaction, Workflow


@dataclass
class Order:
    item: str
    count: int
    cents: int
    address: str


class PlaceOrder(Workflow):
    """Reserves the stock, charges the card and ships. A failure or a cancel undoes what was begun."""

    input = Order
    retry = Retry(attempts=5, delay="1s")

    async def run(self, ctx: Context[Order]) -> str:
        order = ctx.input
        # Whatever leaves this block early runs the compensations, last first. They are durable steps too.
        async with AsyncExitStack() as undo:
            # Each is noted before its step: a charge whose answer was lost, or that a cancel met, still went through.
            undo.push_async_callback(ctx.atomic, "release", release, ctx.id)
            await ctx.atomic("reserve", reserve, ctx.id, order)

            undo.push_async_callback(ctx.step, "refund", refund, ctx.id)
            await ctx.step("charge", charge, ctx.id, order.cents)

            undo.push_async_callback(ctx.step, "recall", recall, ctx.id)
            tracking = await ctx.step("ship", ship, ctx.id, order.address)

            undo.pop_all()
        return tracking


def reserve(txn: Transaction, order_id: str, order: Order) -> None:
    stock = txn.tables.Stock.get(order.item) or {"count": 0}
    if not 0 < order.count <= stock["count"]:
        raise ValueError(f"cannot reserve {order.count} of {stock['count']} {order.item}")
    txn.tables.Stock.patch(order.item, {"count": stock["count"] - order.count})
    txn.tables.Reservation.put({"id": order_id, "item": order.item, "count": order.count})


def release(txn: Transaction, order_id: str) -> None:
    if reservation := txn.tables.Reservation.get(order_id):
        stock = txn.tables.Stock.get(reservation["item"])
        txn.tables.Stock.patch(stock["id"], {"count": stock["count"] + reservation["count"]})
        txn.tables.Reservation.delete(order_id)


# These four stand for calls to a payment provider and a carrier. A step may run twice after a crash, so a
# real call passes on `memo.idempotency_key`. A compensation must accept that there is nothing to undo.


def charge(order_id: str, cents: int, memo: Memo) -> None:
    print(f"{order_id}: charging {cents} cents, with idempotency key {memo.idempotency_key[:8]}")


def refund(order_id: str) -> None:
    print(f"{order_id}: refunding any charge")


def ship(order_id: str, address: str) -> str:
    if "Atlantis" in address:
        raise FatalError(f"no carrier goes to {address}")
    return f"parcel-{order_id}"


def recall(order_id: str) -> None:
    print(f"{order_id}: recalling any parcel")


async def main() -> None:
    with TemporaryDirectory() as data:
        async with Engine([PlaceOrder], data) as workflows:
            await workflows.transaction(lambda txn: txn.tables.Stock.put({"id": "lamp", "count": 5}))
            for id, address in [("order-1", "Oslo"), ("order-2", "Atlantis")]:
                order = await workflows.start(PlaceOrder, Order("lamp", 2, 4900, address), id=id)
                try:
                    print(f"{id}: shipped as {await order.result()}")
                except RunFailed as failed:
                    print(f"{id}: undone, because {failed.message}")
            print("Lamps left:", workflows.tables.Stock.get("lamp")["count"])


if __name__ == "__main__":
    asyncio.run(main())
