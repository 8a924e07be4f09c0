"""`python -m benchmarks.payloads`: what one large start costs the server, and how long other clients wait."""

import asyncio
import re
import tempfile
import time
from pathlib import Path

import cbor2
import msgspec
import psutil

from tests.faults.load import APP, event
from tests.support.mqtt import PINGRESP, Client
from tests.support.server import Server

SIZES = (49_000, 490_000, 1_490_000, 16_000_000)
SHAPES = {
    "JSON text": ("start", lambda size: msgspec.json.encode("x" * size)),
    "JSON numbers": ("start", lambda size: msgspec.json.encode([1.25] * (size // 5))),
    "JSON records": ("start", lambda size: msgspec.json.encode([{"t": 1, "v": 2.5}] * (size // 16))),
    "JSON empty objects": ("start", lambda size: msgspec.json.encode([{}] * (size // 3))),
    "CBOR empty maps": ("start.cbor", lambda size: cbor2.dumps([{}] * size)),
}


async def measure(server, verb, payload):
    process, longest = psutil.Process(server.process.pid), 0.0
    async with await Client.connect(server.port) as client, await Client.connect(server.port) as other:
        await other.publish("workflows/Size/start/warm", [])
        await event(other, "warm", "result")
        await client.subscribe("workflows/big/events/result")
        await client.subscribe("workflows/Size/rejected")
        cpu, memory = sum(process.cpu_times()[:2]), process.memory_info().rss
        client.publish(f"workflows/Size/{verb}/big", payload)
        while client.messages.empty():
            began = time.perf_counter()
            pong = other.expect(PINGRESP)
            other.send(b"\xc0\x00")
            await pong
            longest = max(longest, time.perf_counter() - began)
            await asyncio.sleep(0.005)
        answer = (await client.receive()).json
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024
    return sum(process.cpu_times()[:2]) - cpu, longest, (peak - memory) / 2**20, answer.get("status") or answer["code"]


def main():
    print("| Payload | Bytes | CPU s | Longest ping s | Peak MiB | Outcome |\n|---|---|---|---|---|---|")
    for name, (verb, make) in SHAPES.items():
        for size in SIZES:
            with tempfile.TemporaryDirectory() as folder, Server.serve(folder, APP, "--no-http") as server:
                cpu, longest, peak, outcome = asyncio.run(measure(server, verb, make(size)))
            print(f"| {name} | {size:,} | {cpu:.2f} | {longest:.2f} | {peak:.0f} | {outcome} |", flush=True)


if __name__ == "__main__":
    main()
