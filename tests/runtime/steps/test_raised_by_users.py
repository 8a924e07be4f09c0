"""Our own exceptions mean something to the engine only when the engine raises them."""

import asyncio
from typing import Annotated

import pytest
from pydantic import AfterValidator

import mqttflow
from mqttflow import HandlerFailed, Rejected, RunFailed, StepError, StoreError, Trigger, Workflow, on_signal
from mqttflow.runtime.errors import Code
from tests.runtime.effects import do, done, failure, flow, refusal, state, status
from tests.support.polling import until

ARGUMENTS = {
    Rejected: (Code.CONFLICT, "no"),
    StepError: ("StepError", "no"),
    RunFailed: ("x", "OSError", "no", ""),
    HandlerFailed: ("HandlerFailed", "no"),
}
OURS = [
    each
    for name in mqttflow.__all__
    if isinstance(each := getattr(mqttflow, name), type)
    and issubclass(each, Exception)
    and each.__module__ == StoreError.__module__
]
KINDS = [*OURS, asyncio.CancelledError, GeneratorExit, SystemExit]


def throw(n):
    raise KINDS[n](*ARGUMENTS.get(KINDS[n], ("no",)))


def in_thread(n, memo):
    memo.tables.T.get("x")
    throw(n)


async def on_loop(n, memo):
    in_thread(n, memo)


def in_atomic(txn, n):
    txn.tables.T.put({"id": n})
    throw(n)


class Raises(Workflow):
    async def run(self, ctx):
        place, n = ctx.input
        if place == "run":
            throw(n)
        elif place == "handler":
            await ctx.send(ctx.id, "throw", n)
            await ctx.sleep("1h")
        elif place == "atomic":
            await ctx.atomic("a", in_atomic, n)
        else:
            await ctx.step("s", in_thread if place == "thread" else on_loop, n)

    @on_signal("throw")
    def handle(self, n):
        throw(n)


Healthy = flow(lambda ctx: do(ctx, "fine"), "Healthy")


async def goes_on(engine):
    return await (await engine.start(Healthy)).result() == "fine" and engine.runtime.failure is None


@pytest.mark.parametrize("place", ["thread", "loop", "atomic", "run", "handler"])
async def test_whatever_a_body_raises_fails_its_run_alone(serve, place):
    assert StoreError in OURS
    engine = await serve(Raises, Healthy)
    for n, kind in enumerate(OURS if place in ("run", "handler") else KINDS):
        await engine.start(Raises, (place, n), id=kind.__name__)
        assert (await failure(engine, kind.__name__)).type == kind.__name__
    await engine.restart()
    assert await goes_on(engine) and engine.tables.T.scan() == []


async def test_a_transaction_of_the_host_gets_its_own_exception_back(serve):
    engine = await serve(Healthy)
    for n, kind in enumerate(OURS):
        with pytest.raises(kind):
            await engine.transaction(lambda txn, n=n: in_atomic(txn, n))
    assert await goes_on(engine) and engine.tables.T.scan() == []


async def test_a_validator_that_raises_refuses_its_input(serve):
    engine = await serve(flow(lambda ctx: do(ctx, "a"), input=Annotated[int, AfterValidator(throw)]), Healthy)
    for n in range(len(KINDS)):
        assert (await refusal(engine.start("Flow", n))).code == "invalid_input"
    assert await goes_on(engine)


async def test_a_where_that_raises_does_not_match(serve):
    def where(message):
        return message.text == "yes" or throw(message.json)

    async def run(ctx):
        async with ctx.subscribe("t", where=where) as inbox:
            return (await inbox.next()).text

    triggered = flow(lambda ctx: do(ctx, "triggered"), "Triggered", triggers=[Trigger("t", where=where)])
    engine = await serve(flow(run), triggered)
    await engine.start("Flow", id="r")
    for n in range(len(KINDS)):
        await engine.publish("t", str(n))
    await engine.publish("t", "yes")
    assert await engine.result("r") == "yes" and done == ["triggered"]


class Outage:
    """The store answers no read of the tables until `ends` is called."""

    def __init__(self, engine, monkeypatch):
        monkeypatch.setattr("mqttflow.runtime.steps.attempt.STORE_RETRY_SECONDS", 0.001)
        self.refused, self.on = 0, True
        tables = engine.runtime.store.tables
        self._get, tables.get = tables.get, self.get

    def get(self, table, id):
        if self.on:
            self.refused += 1
            raise StoreError("the database is restarting")
        return self._get(table, id)

    async def ends(self):
        await until(lambda: self.refused >= 4)
        self.on = False


def read(tables, manner):
    try:
        return tables.T.get("x")["v"]
    except StoreError as error:
        if manner == "caught":
            return "a guess"
        raise LookupError("no tables") if manner == "wrapped" else error from None


@pytest.mark.parametrize("manner", ["raised", "caught", "wrapped"])
@pytest.mark.parametrize("kind", ["step", "atomic"])
async def test_an_outage_under_the_tables_is_no_failure_of_the_body(serve, monkeypatch, kind, manner):
    def step(memo):
        memo.cost(calls=1)
        return read(memo.tables, manner)

    def atomic(txn):
        return read(txn.tables, manner)

    engine = await serve(flow(lambda ctx: ctx.step("s", step) if kind == "step" else ctx.atomic("a", atomic)))
    await engine.transaction(lambda txn: txn.tables.T.put({"id": "x", "v": "stored"}))
    outage = Outage(engine, monkeypatch)
    await engine.start("Flow", id="r")
    await outage.ends()
    assert await engine.result("r") == "stored"
    assert (await state(engine)).cost == ({"calls": 2} if kind == "step" else {})


async def test_a_step_that_has_read_again_by_itself_keeps_its_result(serve, monkeypatch):
    def step(memo):
        done.append(read(memo.tables, "caught"))
        outage.on = False
        return memo.tables.T.get("x")

    engine = await serve(flow(lambda ctx: ctx.step("s", step)))
    outage = Outage(engine, monkeypatch)
    assert await (await engine.start("Flow")).result() is None and done == ["a guess"]


async def test_a_step_that_waits_for_the_store_can_be_cancelled(serve, monkeypatch):
    engine = await serve(flow(lambda ctx: ctx.step("s", lambda memo: read(memo.tables, "raised"))))
    outage = Outage(engine, monkeypatch)
    await engine.start("Flow", id="r")
    await until(lambda: outage.refused >= 2)
    await engine.cancel("r")
    assert await status(engine) == "cancelled"
