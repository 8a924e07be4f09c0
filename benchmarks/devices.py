"""Device messages and the bridge. Run `python -m benchmarks.devices` from the checkout; it prints JSON lines."""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

import uvloop

from benchmarks import broker
from tests.support.mosquitto import Mosquitto
from tests.support.mqtt import Client
from tests.support.programs import require
from tests.support.server import Server

APP = f"""{broker.APP}
class Wait(Workflow):
    async def run(self, ctx):
        async with ctx.subscribe("rpc/reply", match={{"id": ctx.id}}) as inbox:
            await ctx.publish("ready")
            async for _ in inbox:
                await ctx.publish("heard")
"""


def report(benchmark, **figures):
    print(json.dumps({"benchmark": benchmark} | {name: round(value, 2) for name, value in figures.items()}), flush=True)


async def measure(server, topic, payload, answer, count):
    """Messages a second, and microseconds of the server's CPU for each."""
    async with await Client.connect(server.port) as client:
        await client.subscribe(answer)
        cpu = broker.cpu_seconds(server)
        rate = await broker.keep_in_flight(client, client, itertools.repeat(topic), payload, count)
        return rate, (broker.cpu_seconds(server) - cpu) / count * 1e6


async def start_waiting(server, numbers):
    async with await Client.connect(server.port) as client:
        await client.subscribe("ready")
        await broker.keep_in_flight(client, client, (f"workflows/Wait/start/w{n}" for n in numbers), b"", len(numbers))


async def devices(folder, scale):
    """Telemetry that nobody wants, and a reply that one run wants, before and after 10,000 runs wait."""
    telemetry = ("tele/plug/SENSOR", {"t": 21.5}, "tele/#", int(100_000 * scale))
    reply = ("rpc/reply", {"id": "w0"}, "heard", int(10_000 * scale))
    with Server.serve(folder, "app.py") as server:
        bare, bare_cpu = await measure(server, *telemetry)
        await start_waiting(server, range(1))
        _, one = await measure(server, *reply)
        await start_waiting(server, range(1, 10_000))
        _, many = await measure(server, *reply)
        busy, busy_cpu = await measure(server, *telemetry)
    report("match", cpu_us_one=one, cpu_us_10000=many, ratio=many / one, target_at_most=2)
    report("telemetry", cpu_us_without=bare_cpu, cpu_us_with=busy_cpu, ratio=busy / bare, target_at_least=0.9)


async def bridge(folder, scale):
    """Three-step runs, with all events, on a Mosquitto with its default settings."""
    count = int(10_000 * scale)
    with Mosquitto(folder, max_queued_messages=None, set_tcp_nodelay=None) as mosquitto:
        command = [require("mqttflow"), "serve", "app.py", "--broker", mosquitto.url, "--http-port", 0]
        with Server(folder, command, mosquitto.port) as server:
            server.wait_for_log("Bridged to")
            before = broker.cpu_seconds(server) + broker.cpu_seconds(mosquitto)
            rate = await broker.run_workflows(mosquitto, count)
            cpu = broker.cpu_seconds(server) + broker.cpu_seconds(mosquitto) - before
    report("bridge", workflows_per_s=rate, cpu_us_with_mosquitto=cpu / count * 1e6)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of messages")
    scale = parser.parse_args().scale
    for benchmark in (bridge, devices):
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "app.py").write_text(APP)
            uvloop.run(benchmark(Path(folder), scale))


if __name__ == "__main__":
    main()
