"""The forms that take a value's bulk whole give what the walk over each item gives."""

import random
from collections import OrderedDict, deque
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Any

import cbor2
import pytest
from pydantic import BaseModel, ConfigDict

from mqttflow import Settings, UnstorableValue
from mqttflow.runtime.values import arguments, tags
from mqttflow.runtime.values.arguments import Arguments
from mqttflow.runtime.values.cbor import decode, decode_plain, encode
from mqttflow.runtime.values.hashing import input_hash
from mqttflow.runtime.values.json import from_stored
from mqttflow.runtime.values.lowering import Lowering
from mqttflow.runtime.values.plain import unpacked

from .test_values_samples import LIMITS, Access, Box, Colour, Level, Numbers, Order, Page, Point, Price, nested


class Item(BaseModel):
    a: Any
    b: Any = None


class Open(Item):
    model_config = ConfigDict(extra="allow")


@dataclass
class Row:
    a: Any
    b: Any = 0


@dataclass
class Lazy:
    a: Any
    b: Any = field(init=False)

    @cached_property
    def twice(self):
        return [self.a] * 2


class Text(str):
    pass


def odd_row(a):
    row = Row(a)
    row.note = "hidden"
    return row


def without_a(a):
    row = Row(a)
    del row.a
    row.c = 1
    return row


def maker(rng, levels):
    """A function that makes values of one shape, with a few of another among them."""
    leaves = [
        lambda: rng.randrange(-9, 300),
        lambda: rng.choice([2**63, -(2**63), 2**70, 1]),
        lambda: rng.choice([0.5, -0.0, 1.0, float("inf")]),
        lambda: rng.choice([0.5, float("nan")]),
        lambda: "é" * rng.randrange(60),
        lambda: rng.choice([None, True, False, 1, b"b"]),
        lambda: bytearray(b"b"),
        lambda: Decimal(rng.randrange(9)),
        lambda: datetime(2026, 1, rng.randrange(1, 9), tzinfo=UTC),
        lambda: rng.choice([Colour.RED, Colour.GREEN]),
        lambda: rng.choice([Level.LOW, Access.READ | Access.WRITE]),
        lambda: {rng.randrange(9), "s"},
        lambda: Order(count=1, more=2),
        lambda: Price(3),
        lambda: Numbers([1]),
    ]
    if not levels:
        return rng.choice(leaves[: rng.choice([5, 15])])
    a, b, count = maker(rng, levels - 1), maker(rng, rng.randrange(levels)), rng.choice([0, 2, 7, 7])
    shapes = [
        lambda: [a() for _ in range(count)],
        lambda: tuple(a() for _ in range(count)),
        lambda: {"x": a(), "y": b()},
        lambda: {"y": b(), "x": a()},
        lambda: Item(a=a(), b=b()),
        lambda: Item(a=a()),
        lambda: Open(a=a()),
        lambda: Row(a(), b()),
        lambda: Box(a()),
        lambda: Open(a=a(), c=1),
        lambda: Item.model_construct(b=a()),
        lambda: Page[int].model_construct(item=a()),
        lambda: odd_row(a()),
        lambda: without_a(a()),
        lambda: Lazy(a()),
        lambda: Point(a()),
        lambda: {1: a(), "1": b()},
        lambda: OrderedDict(x=a()),
        lambda: deque([a()]),
    ]
    usual, other, share = rng.choice(shapes[: rng.choice([9, 19])]), rng.choice([*shapes, b]), rng.choice([0, 0, 0.2])
    return lambda: other() if rng.random() < share else usual()


def sample(seed):
    rng = random.Random(seed)
    make, count = maker(rng, rng.randrange(4)), rng.choice([1, 7, 20, 70])
    items = [make() for _ in range(count)]
    return rng.choice([items, items, tuple(items), Item(a=items), {f"k{n}": each for n, each in enumerate(items)}])


def state(value):
    """All that tells two values apart: types, order, hidden attributes, and which fields were given."""
    if isinstance(value, BaseModel):
        parts = vars(value), sorted(value.model_fields_set), value.__pydantic_extra__, value.__pydantic_private__
    elif is_dataclass(value):
        parts = getattr(value, "__dict__", None) or [getattr(value, each.name) for each in fields(value)]
        parts = sorted(parts.items()) if isinstance(parts, dict) else parts
    elif isinstance(value, dict | list | tuple | deque) and not isinstance(value, Enum):
        parts = value.items() if isinstance(value, dict) else value
    else:
        return type(value), repr(sorted(value, key=repr) if isinstance(value, set) else value)
    return type(value), [state(part) for part in parts]


def item_by_item(value, limits=LIMITS):
    lowering = Lowering(limits)
    return cbor2.dumps(lowering.lower(value, 0)), lowering.classes


def hashed(*args):
    return Arguments(None).hash(args)


SAMPLES = [sample(seed) for seed in range(150)]


def test_a_packed_value_reads_as_one_that_was_stored_item_by_item():
    for seed, value in enumerate(SAMPLES):
        quick, general = encode(value, LIMITS), item_by_item(value)[0]
        assert state(decode(quick)) == state(decode(general)) == state(value), seed
        assert state(decode_plain(quick)) == state(decode_plain(general)), seed
        assert from_stored(quick) == from_stored(general), seed


def test_the_samples_use_every_form():
    stored = b"".join(encode(value, LIMITS) for value in SAMPLES)
    for tag in (tags.PACKED, tags.COLUMNS, tags.ROWS, tags.KEYED, tags.SPLIT, tags.GROUPED, tags.REPEATED):
        assert stored.count(b"\xd9" + tag.to_bytes(2)) >= 5, tag


def test_the_hash_and_the_copy_do_not_depend_on_the_form(monkeypatch):
    quick = []
    for seed, value in enumerate(SAMPLES):
        given = Arguments(None, wants_copies=True)
        quick.append((given.hash((value,)), sorted(given.fields.noted)))
        assert state(unpacked(tuple(given.copies))[0]) == state(value), seed
    monkeypatch.setattr(arguments, "pack_with_classes", item_by_item)
    monkeypatch.setattr(arguments, "packed", lambda *_: None)
    for seed, value in enumerate(SAMPLES):
        given = Arguments(None)
        assert (given.hash((value,)), sorted(given.fields.noted)) == quick[seed], seed


def test_a_simple_record_is_hashed_and_copied_as_its_stored_form_would_be():
    rng, simple = random.Random(2), 0
    for seed in range(400):
        make = maker(rng, rng.randrange(3))
        value = rng.choice([Item, Row, Open])(a=[rng.choice([Item, Row])(a=make())] * 2, b=[make(), make()])
        given, stored = Arguments(None, wants_copies=True), Arguments(None)
        assert given.hash((value,)) == stored.hash((value,)), seed
        assert sorted(given.fields.noted) == sorted(stored.fields.noted), seed
        assert state(given.copies[0]) == state(value), seed
        assert given.copies[0].b is not value.b
        simple += given._directly(value, 3) is not None
    assert simple > 50


def test_two_values_have_one_hash_just_if_they_have_one_canonical_form():
    rng = random.Random(1)
    values = [make() for make in [maker(rng, rng.randrange(3)) for _ in range(400)] for _ in range(3)]
    values += [1.0, "1", [1], (1,), {1}, frozenset({1}), {"a": 1, 2: {0, 8}}, {2: {8, 0}, "a": 1}, [1] * 16, [1] * 17]
    pairs = {(hashed(value), input_hash((value,), LIMITS)) for value in values}
    assert len({ours for ours, _ in pairs}) == len({theirs for _, theirs in pairs}) == len(pairs) < len(values)


def test_the_hashes_of_arguments_are_pinned():
    typed = Decimal("1.5"), Colour.RED, [Item(a=n) for n in range(20)], {1: {*"xyzw"}}, (Box(2**70), float("nan"))
    assert hashed(*typed).hex() == "b02e421bd15f3320ecf3547d7c3edb7008bb8cc0c9439897724ed22fbca46733"
    assert (
        hashed({"b": [1.5, None], "a": b""}, list(range(20))).hex()
        == "ffb5a580c83556d72e626b41294e7507e7494c1d43d85b7c6b5327868af9fdc6"
    )


def test_rows_that_link_back_to_their_parent_are_refused_as_a_cycle():
    parent = Row([])
    parent.a += [Row(n, parent) for n in range(200)]
    with pytest.raises(UnstorableValue, match="contains itself"):
        encode(parent, LIMITS)


def test_rows_that_come_back_share_nothing():
    first, second, *_ = decode(encode([Open(a=[]) for _ in range(7)], LIMITS))
    first.b, first.more = 1, 2
    first.a.append(3)
    assert state(second) == state(Open(a=[]))


@pytest.mark.parametrize(
    ("odd", "place"),
    [(Text("x"), r"\['v'\]"), ("\ud800", r"\['v'\]"), (memoryview(b"x"), r"\['v'\]"), ({Text("k"): 1}, r"\['v'\]\[<")],
)
def test_one_odd_item_among_many_is_refused_in_its_place(odd, place):
    rows = [{"v": {"k": 1}} for _ in range(100)]
    rows[70] = {"v": odd}
    with pytest.raises(UnstorableValue, match=rf"at value\[70\]{place}"):
        encode(rows, LIMITS)


@pytest.mark.parametrize("wrap", [lambda v: v, Row, lambda v: {"k": v}, lambda v: [Item(a=v)] * 7])
def test_one_long_text_that_occurs_many_times_is_refused_before_it_is_written(wrap):
    with pytest.raises(UnstorableValue, match="max_value_bytes"):
        encode(list(map(wrap, ["x" * 2**20] * 2_000)), Settings(max_value_bytes=2**22, max_message_bytes=2**20))


@pytest.mark.parametrize("wrap", [lambda v: v, Row, lambda v: {"k": v}, lambda v: [v] * 7, lambda v: Row(Colour.RED)])
def test_the_limit_of_depth_is_the_same_in_every_form(wrap):
    value = [wrap(nested(2)) for _ in range(7)]
    for depth in range(1, 7):
        outcomes = []
        for store in (encode, item_by_item):
            try:
                outcomes.append(bool(store(value, Settings(max_depth=depth))))
            except Exception as error:
                outcomes.append(str(error))
        assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("odd", [{}, {"v": 2**70}, {"v": b"x"}, {1: 2}, {"v": (1,)}, {Text("k"): 1}, {"v": "\ud800"}])
@pytest.mark.parametrize("depth", [1, 2, 3, 9])
def test_a_small_table_is_stored_or_refused_as_it_would_be_item_by_item(odd, depth):
    outcomes = []
    for store in (encode, lambda *args: item_by_item(*args)[0]):
        try:
            outcomes.append(decode(store([{"v": 1}, odd], Settings(max_depth=depth))))
        except Exception as error:
            outcomes.append(str(error))
    assert outcomes[0] == outcomes[1]
