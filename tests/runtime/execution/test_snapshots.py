"""A step gets a snapshot of what its function carries, so a replay changes no result."""

import array
import asyncio
import functools
import gc
import inspect
import threading
import weakref
from collections import defaultdict
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from mqttflow import Retry, Workflow, on_signal
from tests.runtime.effects import blocked, done, failure, held, release


@dataclass
class Row:
    n: int = 0
    tags: list = field(default_factory=list)

    def bump(self):
        self.n += 1  # changes: bound


class Model(BaseModel):
    n: int = 0


class Tally:
    def __init__(self):
        self.n = 0

    def add(self):
        self.n += 1  # changes: ordinary_object


def line_marked(name):
    lines = inspect.getsource(inspect.getmodule(Row)).splitlines()
    return next(f"{__file__}:{n}" for n, line in enumerate(lines, 1) if line.endswith(f"# changes: {name}"))


def count_on(workflow):
    workflow.n += 1  # changes: ThroughAFunction


class ThroughAFunction(Workflow):
    async def run(self, ctx):
        self.n = 0
        await ctx.step("s", count_on, self)


class ThroughAMethod(Workflow):
    def note(self):
        self.seen["a"].append(1)  # changes: ThroughAMethod

    async def body(self):
        self.note()

    async def run(self, ctx):
        self.seen = {"a": []}
        await ctx.step("s", self.body, retry=Retry(attempts=3))


class NewAttribute(Workflow):
    def body(self, txn, x):
        txn.tables.T.put({"id": 1})
        self.n = x  # changes: NewAttribute

    async def run(self, ctx):
        await ctx.atomic("s", self.body, 100)


class ByAComputedName(Workflow):
    def body(self, name):
        getattr(self, name).append(1)  # changes: ByAComputedName

    async def run(self, ctx):
        self.rows = []
        await ctx.step("s", self.body, "rows")


async def rows_in_a_loop(ctx):
    rows = [{"n": 0}, {"n": 0}]

    def body():
        for row in rows:
            row["n"] = 50  # changes: rows_in_a_loop

    await ctx.step("s", body)


async def nested_helper(ctx):
    model = Model()

    def helper():
        model.n = 1  # changes: nested_helper

    await ctx.step("s", lambda: helper())


def appender(items):
    return lambda: items.append(1)  # changes: from_a_factory


async def from_a_factory(ctx):
    await ctx.step("s", appender([]))


async def default(ctx):
    row = Row()
    await ctx.step("s", lambda row=row: row.tags.append(1))  # changes: default


def fill(items):
    items.append(1)  # changes: partial


async def partial(ctx):
    await ctx.step("s", functools.partial(fill, []))


async def bound(ctx):
    await ctx.step("s", Row().bump)


async def built_in_method(ctx):
    await ctx.step("s", [].append, 1)  # changes: built_in_method


async def ordinary_object(ctx):
    tally = Tally()
    await ctx.step("s", tally.add)
    return tally.n


async def the_input(ctx):
    await ctx.step("s", lambda: ctx.input.append(1))  # changes: the_input


async def then_raises(ctx):
    state = SimpleNamespace(tries=0)

    def body():
        state.tries += 1  # changes: then_raises
        raise ConnectionError

    await ctx.step("s", body)
    return state.tries


async def returned_coroutine(ctx):
    items = []

    async def body():
        items.append(1)  # changes: returned_coroutine

    await ctx.step("s", lambda: body())


class Cart(dict):
    pass


async def dict_subclass(ctx):
    cart = Cart()
    await ctx.step("s", lambda: cart.update(a=1))  # changes: dict_subclass


CHANGING = [ThroughAFunction, ThroughAMethod, NewAttribute, ByAComputedName, rows_in_a_loop, nested_helper]
CHANGING += [from_a_factory, default, partial, bound, built_in_method, ordinary_object, the_input, then_raises]


@pytest.mark.parametrize("run", [*CHANGING, returned_coroutine, dict_subclass])
async def test_a_change_to_the_runs_state_is_an_error_with_its_line(play, run):
    error = await failure(await play(run, []))
    assert error.type == "UsageError" and line_marked(run.__name__) in error.message


async def test_an_atomic_that_changes_the_run_writes_nothing(play):
    engine = await play(NewAttribute)
    await failure(engine)
    assert await engine.transaction(lambda txn: txn.tables.T.get(1)) is None


async def test_variables_and_arguments_are_taken_at_the_call(play):
    async def run(ctx):
        paid = await asyncio.gather(*[ctx.step("pay", lambda: c) for c in "abc"])  # noqa: B023
        seen, calls = [], []
        for n in range(3):
            seen.append(n)
            calls.append(ctx.step("late", lambda given: [given, len(seen), n], seen))  # noqa: B023
        late = []
        for call in reversed(calls):
            await ctx.sleep(1)
            late.append(await call)
        return paid, late

    paid, late = await (await play(run)).result("r")
    assert paid == ["a", "b", "c"]
    assert late == [[[0, 1, 2], 3, 2], [[0, 1], 2, 1], [[0], 1, 0]]


def extend(given):
    given["rows"].append("step")
    return given


async def extend_async(given):
    return extend(given)


def extend_until_retried(given, memo):
    extend(given)
    if memo.attempt == 1:
        raise ConnectionError
    return given


@pytest.mark.parametrize(
    "call",
    [
        lambda ctx, value: ctx.step("s", extend, value),
        lambda ctx, value: ctx.step("s", extend_async, value),
        lambda ctx, value: ctx.step("s", extend_until_retried, value, retry=Retry(attempts=2)),
        lambda ctx, value: ctx.atomic("s", lambda txn, given: extend(given), value),
    ],
    ids=["plain", "async", "retried", "atomic"],
)
async def test_each_attempt_gets_a_document_as_it_was_at_the_call(play, call):
    async def run(ctx):
        value = {"rows": ["first"], "a": None}
        pending = call(ctx, value)
        value["rows"].append("run")
        return await pending, value

    theirs, ours = await (await play(run)).result("r")
    assert list(theirs.items()) == [("rows", ["first", "step"]), ("a", None)]
    assert ours["rows"] == ["first", "run"]


class Siblings(Workflow):
    def __init__(self):
        self.items = ["first"]

    @on_signal("add")
    def add(self, item):
        self.items.append(item)

    async def look(self):
        await held("look")
        return self.items

    async def run(self, ctx):
        return await ctx.step("look", self.look), self.items


@pytest.mark.parametrize("restart", [False, True])
async def test_a_siblings_change_is_no_error_and_is_not_seen(play, restart):
    engine = await play(Siblings)
    await engine.signal("r", "add", "second")
    if restart:
        await engine.crash()
    await release(engine, "look")
    assert await engine.result("r") == (["first"], ["first", "second"])


@pytest.mark.parametrize("cached_runs", [10])
async def test_state_that_a_step_does_not_read_is_not_copied(play):
    class Untouchable:
        def __array__(self):
            return []

        def __deepcopy__(self, memo):
            done.append("copied")

    class Large(Workflow):
        def body(self):
            return self.small

        async def run(self, ctx):
            self.small, self.large = 1, [Untouchable()]
            return await ctx.step("s", self.body), await ctx.step("t", lambda: len(self.large))

    assert await (await play(Large)).result("r") == (1, 1)
    assert done == ["copied"]


@dataclass
class Gateway:
    calls: list = field(default_factory=list)

    def charge(self):
        self.calls.append("charge")


GATEWAY = Gateway()


class Api:
    def __init__(self, key):
        self.key, self.token = key, None

    def fetch(self):
        self.token = self.token or f"token for {self.key}"
        return self.token


async def test_clients_locks_and_the_applications_objects_pass_by_reference(play):
    GATEWAY.calls.clear()
    key = ["old"]

    class Clients(Workflow):
        async def run(self, ctx):
            self.gateway, lock, api, calls = GATEWAY, threading.Lock(), Api(key[0]), GATEWAY.calls
            await ctx.step("a", GATEWAY.charge)
            await ctx.step("b", lambda: self.gateway.charge())
            await ctx.step("c", lambda: calls.append("alias"))
            assert await ctx.step("d", lambda held: held["lock"] is lock, {"lock": lock})
            await ctx.step("e", api.fetch)
            await ctx.step("f", api.fetch)
            await ctx.signal("go")
            return await ctx.step("g", api.fetch)

    engine = await play(Clients)
    key[0] = "rotated"
    await engine.restart()
    await engine.signal("r", "go")
    assert await engine.result("r") == "token for rotated"
    assert GATEWAY.calls == ["charge", "charge", "alias"]


@dataclass(frozen=True)
class Line:
    sku: str = ""

    def quote(self):
        return self.sku


class OrdinaryLine:
    def __init__(self, sku):
        self.sku = sku

    def quote(self):
        return self.sku


LINES = {Line("a"), Line("b")}
CATALOG = {sku: OrdinaryLine(sku) for sku in "ab"}


def quoting(sku):
    def quote():
        return sku

    return quote


CARRIERS = {
    "bound dataclass": lambda sku: (Line(sku).quote,),
    "bound object": lambda sku: (OrdinaryLine(sku).quote,),
    "member of a module's set": lambda sku: (next(line for line in LINES if line.sku == sku).quote,),
    "value in a module's dict": lambda sku: (CATALOG[sku].quote,),
    "object as an argument": lambda sku: (OrdinaryLine.quote, OrdinaryLine(sku)),
    "function from a factory": lambda sku: (quoting(sku),),
    "function as an argument": lambda sku: (lambda fn: fn(), quoting(sku)),
    "mutable variable": lambda sku: (quoting({"sku": sku}),),
    "array": lambda sku: (len, array.array("b", sku.encode())),
}


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("taken", [1, 2])
async def test_steps_in_another_order_block_the_run(play, carrier, taken):
    order = ["a", "b"]  # As a set's would, it differs in the next process.

    async def run(ctx):
        for n, sku in enumerate(order, 1):
            await ctx.step("quote", *CARRIERS[carrier](sku))
            if n == taken:
                await ctx.signal("go")

    engine = await play(run)
    order.reverse()
    await engine.restart()
    await engine.signal("r", "go")
    error = await blocked(engine)
    assert error.type == "ReplayMismatch" and 'ctx.step("quote"' in error.message
    order.reverse()
    await engine.resume("r")
    assert await engine.result("r") is None


async def test_a_loops_variable_on_self_counts_and_a_setting_does_not(play):
    order, setting = ["a", "b"], ["old"]

    class Quotes(Workflow):
        def quote(self):
            return self.currency + self.sku

        async def run(self, ctx):
            self.currency, quotes = setting[0], []
            for sku in order:
                self.sku = sku
                quotes.append(await ctx.step("quote", self.quote))
            await ctx.signal("go")
            return quotes

    engine = await play(Quotes)
    order.reverse()
    setting[0] = "new"
    await engine.restart()
    await engine.signal("r", "go")
    assert "self.sku" in (await blocked(engine)).message
    order.reverse()
    await engine.resume("r")
    assert await engine.result("r") == ["olda", "oldb"]


async def test_a_result_shares_nothing_with_an_argument(play):
    async def run(ctx):
        rows, box = [[1]], Tally()
        same = await ctx.step("same", lambda given: given, rows)
        same[0].append(2)
        await ctx.step("own copy", Tally.add, box)
        await ctx.sleep(1)
        return rows, box.n

    assert await (await play(run)).result("r") == ([[1]], 0)


async def test_reading_a_defaultdict_is_no_change(play):
    async def run(ctx):
        groups = defaultdict(list)
        return await ctx.step("s", lambda: groups["absent"]), dict(groups)

    assert await (await play(run)).result("r") == ([], {})


async def shares_an_iterator(ctx):
    numbers = iter([1, 2])
    return [await ctx.step("s", lambda: next(numbers)) for _ in range(2)]


async def lends_its_random(ctx):
    return await ctx.step("s", ctx.random.random), ctx.random.random()


@pytest.mark.parametrize(("run", "advice"), [(shares_an_iterator, "two steps share"), (lends_its_random, "draw")])
async def test_what_a_step_would_advance_for_the_run_is_refused(play, run, advice):
    error = await failure(await play(run))
    assert advice in error.message and f"in {run.__name__}" in error.traceback


async def test_each_run_has_its_own_copy_of_a_class_attribute_that_it_changes(play):
    class Basket(Workflow):
        items = {"all": []}  # noqa: RUF012
        calls = []  # noqa: RUF012

        def body(self):
            self.calls.append("shared")

        async def run(self, ctx):
            self.items["all"].append(ctx.id)
            await ctx.step("s", self.body)
            await ctx.sleep(1)
            return self.items

    engine = await play(Basket)
    await engine.restart()
    assert await engine.result("r") == {"all": ["r"]}
    assert Basket.items == {"all": []} and Basket.calls == ["shared"]


async def test_a_growing_history_replays_and_a_change_within_it_is_noticed(play):
    edit = {"at 30": "x"}

    async def run(ctx):
        history = []
        for n in range(40):
            history.append({"role": "user", "parts": [str(n)]})
            if n in (20, 30):
                history[3]["parts"] = ("tuple",) if n == 20 else [edit["at 30"]]
            await ctx.step("chat", len, history)
        await ctx.signal("go")

    engine = await play(run)
    edit["at 30"] = "y"
    await engine.restart()
    await engine.signal("r", "go")
    assert "(call 31)" in (await blocked(engine)).message
    edit["at 30"] = "x"
    await engine.resume("r")
    assert await engine.result("r") is None


@pytest.mark.parametrize("cached_runs", [10])
async def test_a_steps_copy_of_the_workflow_is_freed_without_the_garbage_collector(play):
    class Method(Workflow):
        async def body(self):
            done.append(weakref.ref(self))

        async def run(self, ctx):
            await ctx.step("s", self.body)

    gc.disable()
    try:
        await (await play(Method)).result("r")
        assert done[0]() is None
    finally:
        gc.enable()


async def test_a_workflow_that_outlives_its_step_still_gives_copies_of_its_attributes(play):
    class Leaks(Workflow):
        async def body(self):
            done.append(self)

        async def run(self, ctx):
            self.rows = [1]
            await ctx.step("s", self.body)
            await ctx.signal("go")
            return self.rows

    engine = await play(Leaks)
    done[0].rows.append(2)
    await engine.signal("r", "go")
    assert done[0].rows == [1, 2] and await engine.result("r") == [1]
