import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from uuid import UUID

from hypothesis import given

from mqttflow.runtime.values.cbor import decode, encode
from mqttflow.runtime.values.hashing import captured, copied, input_hash, shared_key, step_key

from .test_values_samples import LIMITS, Box, Colour, Level, Order, Point, nested, seeded, storable_values


def hashed(*args):
    return input_hash(args, LIMITS)


def test_hashes_and_keys_are_pinned():
    """The sets are of text, so this also fails if the hash seed, which differs in each process, matters."""
    plain = None, True, -7, 2**70, 32768.0, float("nan"), "é" * 300, b"b", [1], (1,), {"b": 1, "a": {*"xyzw"}}
    typed = Decimal("1.5"), UUID(int=1), datetime(2026, 1, 2, tzinfo=UTC), Colour.RED, Box(1), Order(count=1)
    assert hashed(*plain).hex() == "c23e554ec784e3c373953489fb0b0d3aac08f5e8fb1e72a54fbac15dcb5ba3f0"
    assert hashed(*typed).hex() == "4ddf32cf255b694feee457d416f45b56306223ab9365e52c0a46427aba858932"
    like_json = 1, 1.5, "é", b"b", None, True, {"b": [32768.0, -(2**40)], "a": {}}
    assert hashed(*like_json).hex() == "fd972299ec4d94760711f3b155cd4608937995ab3ffb2a68465fdfaab0dfc218"
    assert captured(lambda a="x": a)["a"].hex() == "0f1415065e97031c"
    assert step_key("r", b"n", "s", 1) == "1fbd122f21bd25d99ecd31ea57e0995bc87ff8767076eb90f25ad4854d34154b"
    assert shared_key("k") == "c77f12d744e0d9b2749b2b2ae34ec2fbb76f8f4d383aecd9518825c4c23216e6"


def test_different_inputs_have_different_hashes():
    values = [
        1,
        1.0,
        True,
        "1",
        b"1",
        Decimal(1),
        Level.LOW,
        [1],
        (1,),
        {1},
        frozenset({1}),
        {1: None},
        Box(1),
    ]
    values += [None, 0, 0.0, -0.0, "", [], [[]], ["a", "b"], ["ab"], [["a"], "b"], "x" * 999, "x" * 998 + "y"]
    hashes = [hashed(value) for value in values] + [
        hashed(),
        hashed("a", "b"),
        hashed("ab"),
        hashed("b", "a"),
    ]
    assert len(set(hashes)) == len(hashes)


def test_the_order_of_dicts_and_sets_does_not_count():
    assert hashed({"a": 1, 2: {0, 8}}) == hashed({2: {8, 0}, "a": 1})


def test_what_cannot_be_stored_counts_by_type_in_its_place():
    assert hashed({"lock": threading.Lock(), "n": 1}) == hashed({"lock": threading.Lock(), "n": 1})
    assert hashed({"lock": threading.Lock(), "n": 1}) != hashed({"lock": threading.Lock(), "n": 2})
    assert hashed([threading.Lock()]) != hashed([object()])


def test_cycles_and_shared_parts_are_not_expanded():
    cycle = []
    cycle += cycle, cycle
    assert hashed(cycle, 1) != hashed(cycle, 2)
    assert hashed(nested(90, lambda v: [v, v])) != hashed(nested(89, lambda v: [v, v]))
    shared = ["x" * 300]
    assert hashed([shared, shared]) == hashed([["x" * 300], ["x" * 300]])


@seeded
@given(storable_values)
def test_a_value_hashes_the_same_after_storage(value):
    assert hashed(decode(encode(value, LIMITS))) == hashed(value)


def test_only_immutable_plain_captures_are_hashed():
    def make(device):
        when, items, mixed, client = (date(2026, 1, 1), Point(Colour.RED)), [], (1, []), object()

        def body(memo, port=1, *, mode="a"):
            return device, when, items, mixed, client, later

        found = captured(body)
        later = 1
        return found

    one, other = make("a"), make("b")
    assert one.keys() == {"device", "when", "port", "mode"}
    assert [name for name in one if one[name] != other[name]] == ["device"]
    assert captured(lambda: 1) is captured(print) is None
    assert captured(partial(print, "a")) != captured(partial(print, "b"))


def test_a_step_cannot_change_the_run_through_its_arguments():
    client = object()
    args = ([1], {"a": [1]}, (Box([1]),), [{"a": 1}], client, "text")
    copies = copied(args, LIMITS)
    assert copies == args
    for items in (copies[0], copies[1]["a"], copies[2][0].content, copies[3][0]):
        items.clear()
    assert args == ([1], {"a": [1]}, (Box([1]),), [{"a": 1}], client, "text")
    scalars = (1, "a", None)
    assert copied(scalars, LIMITS) is scalars


def test_keys_do_not_run_together():
    parts = [("ab", b"c", "d", 1), ("a", b"bc", "d", 1), ("a", b"b", "d1", 1), ("a", b"b", "d", 11)]
    assert len({step_key(*each) for each in parts}) == len(parts)


@dataclass(frozen=True)
class Device:
    name: str
    note: str = ""


def test_a_captured_frozen_dataclass_counts_by_its_required_fields():
    def capturing(device):
        return captured(lambda: device)

    assert capturing(Device("a")) != capturing(Device("b"))
    assert capturing(Device("a")) == capturing(Device("a", "so a field with a default can be added"))
    assert capturing(Device(["mutable"])) is None
