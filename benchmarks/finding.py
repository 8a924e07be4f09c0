"""Finding runs among a million, cancelling 100,000 of them, and what tags cost. Prints JSON lines.

Run `python -m benchmarks.finding [pages] [bulk] [tags]` from the checkout. Pages and the bulk cancel go through a
server's HTTP port. The ended runs are written straight to the store, which is far quicker than to execute them.
"""

import asyncio
import gc
import json
import statistics
import tempfile
import time
import uuid
from itertools import combinations
from pathlib import Path

import httpx
import uvloop

from mqttflow import Engine, Status, Workflow
from mqttflow.runtime.durations import to_datetime
from mqttflow.runtime.model.entries import Started
from mqttflow.runtime.model.records import Caller, Cause, Link, Run, Turn
from mqttflow.runtime.store.batch import Batch, change_of
from mqttflow.runtime.store.lmdb.store import LmdbStore
from tests.support.mqtt import Client
from tests.support.server import Server

from .choosing import choose
from .filling import Chain, each, until_all

STORED, CANCELLED, CHILDREN, TAGGED = 1_000_000, 100_000, 10_000, 10_000
DAY = 86_400 * 10**6
REPEATS = 5
BULK_SECONDS = 600
ENV = {"PYTHONPATH": str(Path(__file__).parents[1])}


class Stuck(Workflow):
    async def run(self, ctx):
        await ctx.signal("never")


def ended_run(serial, n, count, now):
    """Orders and sensors alternate. All that tells them apart agrees, but for one run in some thousands."""
    at, is_order = now - 5 * DAY + n * 5 * DAY // count, n % 2 == 0
    id = f"{'order' if is_order != (n % 10_007 == 0) else 'sensor'}-{uuid.uuid4().hex[:12]}"
    run = Run(serial, id, "Order" if is_order else "Sensor", b"n" * 16, (b"f",), at, at, Turn(1, Cause.START, at))
    run.status = Status.FAILED if n % 100 == 0 or n % 9001 == 0 else Status.COMPLETED
    run.updated_at = run.completed_at = run.ended = now - n % 1009 * 10**6 if n % 1000 == 0 else at
    run.tags = {"site": "north" if is_order == (n % 9973 == 0) else "south", "device": f"plug-{n % 10_000}"}
    run.parents = (Link("rollout", b"n" * 16, "Order", n),) if n < CHILDREN * count // STORED else ()
    run.entries = run.activated = 1
    change = change_of(run, new=True)
    change.entries[0] = Started(at, at, 1, b"\xf6", Caller())
    return change


async def fill(data, count, now):
    store = LmdbStore(data)
    for first in range(0, count, 4096):
        batch = Batch()
        batch.changes = [ended_run(store.next_serial(), n, count, now) for n in range(first, min(first + 4096, count))]
        await store.commit(batch)
    await store.close()


def serve(folder):
    return Server.serve(folder, "benchmarks.finding", "--retention", "30d", env=ENV)


def api_of(server):
    return httpx.AsyncClient(base_url=f"http://127.0.0.1:{server.http_port}", timeout=BULK_SECONDS, trust_env=False)


async def milliseconds(api, path, query):
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        (await api.get(path, params=query)).raise_for_status()
        times.append((time.perf_counter() - began) * 1000)
    return round(statistics.median(times), 1), "&".join(f"{name}={value}" for name, value in query)


async def pages(folder, scale):
    now, count = time.time_ns() // 1000, int(STORED * scale)
    began = time.perf_counter()
    await fill(folder / "data", count, now)
    figures = {"stored": count, "fill_seconds": round(time.perf_counter() - began, 1)}
    middle = to_datetime(now - 5 * DAY // 2).isoformat()
    filters = [
        *(("workflow", name) for name in ("Order", "Sensor")),
        *(("status", name) for name in ("failed", "completed,cancelled")),
        *(("prefix", text) for text in ("order-", "sensor-", "order-abc", "absent")),
        *(("tag", text) for text in ("site:north", "site:south", "device:plug-17")),
        ("parent", "rollout"),
        ("since", middle),
        ("until", middle),
        ("until", "119h"),
    ]
    pairs = [[a, b] for a, b in combinations(filters, 2) if a[0] != b[0] or a[0] == "tag"]
    pairs = [pair for pair in pairs if pair != [("since", middle), ("until", "119h")]]
    cases = {
        "one_filter": ("/runs", [[one] for one in filters]),
        "two_filters": ("/runs", pairs),
        "by_last_change": ("/runs", [[one, ("order", "changed")] for one in filters]),
        "count": ("/counts", [[one] for one in filters]),
    }
    with serve(folder) as server:
        async with api_of(server) as api:
            for name, (path, queries) in cases.items():
                times = sorted([await milliseconds(api, path, query) for query in queries])
                figures[name] = {
                    "median_ms": times[len(times) // 2][0],
                    "slowest_ms": times[-1][0],
                    "slowest": times[-1][1],
                }
    return figures


async def bulk(folder, scale):
    stored, count = int((STORED - CANCELLED) * scale), int(CANCELLED * scale)
    await fill(folder / "data", stored, time.time_ns() // 1000)
    async with Engine([Stuck], folder / "data", retention="30d") as engine:
        await each(count, lambda n: engine.start(Stuck, id=f"stuck-{n}", tags={"batch": "7"}), 2000)
    with serve(folder) as server:
        async with api_of(server) as api, asyncio.timeout(BULK_SECONDS):
            await api.get("/healthz")  # The pings must not time this process's own imports and garbage.
            gc.collect()
            gc.freeze()
            client, pings, began = await Client.connect(server.port), [], time.perf_counter()

            async def cancel():
                state = (await api.post("/bulk/cancel?tag=batch:7")).json()
                while state["status"] == "running":
                    await asyncio.sleep(0.1)
                    state = (await api.get(f"/bulk/{state['id']}")).json()

            cancelling = asyncio.create_task(cancel())
            while not cancelling.done():
                sent = time.perf_counter()
                await client.ping()
                pings.append((time.perf_counter() - sent) * 1000)
                await asyncio.sleep(0.005)
            await cancelling
            seconds = time.perf_counter() - began
            counts = (await api.get("/counts?workflow=Stuck")).json()["counts"]
            client.abort()
    if [(each["status"], each["count"]) for each in counts] != [("cancelled", count)]:
        raise AssertionError(f"not all {count} runs were cancelled: {counts}")
    pings.sort()
    latencies = {f"ping_p{p}_ms": round(pings[(len(pings) - 1) * p // 100], 1) for p in (50, 99, 100)}
    return {"stored": stored + count, "cancelled": count, "seconds": round(seconds, 1), **latencies}


async def tags(folder, scale):
    """CPU time for runs of three steps. One tag is shared by all, one by a few, and one is each run's own."""
    count, times = int(TAGGED * scale), {False: [], True: []}

    async def cpu_seconds(data, is_tagged):
        async with Engine([Chain], data) as engine:

            def start(n):
                tags = {"site": "north", "device": f"plug-{n % 1000}", "order": str(n)} if is_tagged else None
                return engine.start(Chain, 3, id=f"run-{n}", tags=tags)

            began = time.process_time()
            await each(count, start)
            await until_all(engine, Status.COMPLETED)
        return time.process_time() - began

    for n in range(2 * REPEATS):
        times[n % 2 == 1].append(await cpu_seconds(folder / str(n), n % 2 == 1))
    plain, tagged = (min(times[is_tagged]) / count * 1e6 for is_tagged in (False, True))
    return {"plain_us": round(plain), "three_tags_us": round(tagged), "percent": round(100 * (tagged / plain - 1), 1)}


def main():
    benchmarks, scale = choose(__doc__, pages, bulk, tags)
    for benchmark in benchmarks:
        with tempfile.TemporaryDirectory() as folder:
            figures = uvloop.run(benchmark(Path(folder), scale))
        print(json.dumps({"benchmark": benchmark.__name__, **figures}), flush=True)


if __name__ == "__main__":
    main()
