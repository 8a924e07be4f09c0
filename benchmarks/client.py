"""Start-to-result through `mqttflow.connect`, against `mqttflow serve` on loopback. Prints JSON lines.

python -m benchmarks.client [--runs N]
"""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

import psutil
import uvloop

import mqttflow
from tests.support.server import Server


async def increment(n):
    return n + 1


class ThreeSteps(mqttflow.Workflow):
    input = int

    async def run(self, ctx) -> int:
        n = ctx.input
        for name in ("first", "second", "third"):
            n = await ctx.step(name, increment, n)
        return n


async def measure(server, runs, in_flight):
    inputs, latencies, process = iter(range(runs)), [], psutil.Process(server.process.pid)

    async def caller():
        for n in inputs:
            began = time.perf_counter()
            if await (await workflows.start(ThreeSteps, n)).result() != n + 3:
                raise AssertionError("a run gave the wrong result")
            latencies.append(time.perf_counter() - began)

    def clocks():
        return time.perf_counter(), time.process_time(), sum(process.cpu_times()[:2])

    async with mqttflow.connect(f"mqtt://127.0.0.1:{server.port}") as workflows:
        before = clocks()
        await asyncio.gather(*(caller() for _ in range(in_flight)))
        seconds, client_cpu, server_cpu = (end - start for start, end in zip(before, clocks(), strict=True))
    return {
        "benchmark": "connect",
        "in_flight": in_flight,
        "runs": runs,
        "runs_per_second": round(runs / seconds),
        "p50_ms": round(statistics.median(latencies) * 1000, 2),
        "p99_ms": round(statistics.quantiles(latencies, n=100)[98] * 1000, 2),
        "client_cpu_us_per_run": round(client_cpu / runs * 1e6),
        "server_cpu_us_per_run": round(server_cpu / runs * 1e6),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20_000)
    runs = parser.parse_args().runs
    env = {"PYTHONPATH": str(Path(__file__).parents[1])}
    with tempfile.TemporaryDirectory() as folder, Server.serve(folder, "benchmarks.client", env=env) as server:
        uvloop.run(measure(server, 500, 64))  # Warms both up.
        for count, in_flight in ((runs, 64), (max(runs // 20, 2), 1)):
            print(json.dumps(uvloop.run(measure(server, count, in_flight))), flush=True)


if __name__ == "__main__":
    main()
