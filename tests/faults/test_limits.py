import json
import resource

import psutil
import pytest

from mqttflow.runtime.errors import Rejected
from mqttflow.runtime.settings import Settings
from mqttflow.runtime.values.payloads import read_json
from tests.support.mqtt import Client, packet

MIB = 2**20
REFUSED = {
    "JSON nested a million deep": ("start", b"[" * MIB),
    "JSON just too deep": ("start", b"[" * 101 + b"]" * 101),
    "a number of a million digits": ("start", b"9" * MIB),
    "a huge exponent": ("start", b"1e999999999"),
    "one byte too many": ("start", b" " * (16 * MIB + 1)),
    "millions of empty objects": ("start", b"[" + b"{}," * 5_000_000 + b"0]"),
    "millions of empty CBOR maps": ("start.cbor", b"\x9f" + b"\xa0" * 15_000_000 + b"\xff"),
    "CBOR nested a million deep": ("start.cbor", b"\x81" * MIB),
    "CBOR that claims 4 billion items": ("start.cbor", b"\x9a\xff\xff\xff\xff"),
    "CBOR that claims a terabyte": ("start.cbor", b"\x5b" + (2**40).to_bytes(8)),
    "a CBOR regex": ("start.cbor", b"\xd8\x23\x61a"),
    "a CBOR cycle": ("start.cbor", b"\xd8\x1c\x81\xd8\x1d\x00"),
    "a huge CBOR decimal": ("start.cbor", b"\xc4\x82\x1a\x3b\x9a\xca\x00\x01"),
    "a long id": ("start/" + "x" * 60_000, b""),
}


@pytest.mark.parametrize("item", [0, {}, ',[{"\\'])
def test_items_are_counted_exactly_and_text_is_not_counted(item):
    assert len(read_json(json.dumps([item] * 500_000).encode(), Settings())) == 500_000
    with pytest.raises(Rejected, match="more than 500,000 items"):
        read_json(json.dumps([item] * 500_001).encode(), Settings())


async def test_input_past_each_limit_is_refused_under_a_memory_cap(server):
    async with await Client.connect(server.port) as client:
        await client.subscribe("workflows/Echo/+")
        await client.receive(lambda message: message.topic.endswith("definition"))
        await client.publish("workflows/Echo/start")
        await client.receive()
        cap = psutil.Process(server.process.pid).memory_info().data + 150 * MIB
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))

        for what, (verb, payload) in REFUSED.items():
            await client.publish(f"workflows/Echo/{verb}", payload)
            code = (await client.receive()).json.get("code")
            assert code in ("bad_payload", "too_large", "bad_topic"), what

        assert await client.subscribe("/" * 199) == 1
        assert await client.subscribe("/" * 200) == 128
        for data in (b"\x30\xff\xff\xff\x7f", packet(0x31, b"\xff\xff" + b"/" * 65535 + b"retained")):
            other = await Client.connect(server.port)
            other.send(data)
            await other.wait_closed()
        await client.ping()
    assert "MemoryError" not in server.log
