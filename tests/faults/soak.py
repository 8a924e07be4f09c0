"""`python -m tests.faults.soak [SECONDS]`: steady use of every feature, in which nothing may keep growing."""

import asyncio
import gc
import json
import signal
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
from amqtt.plugins.base import BasePlugin

from tests.support.mqtt import Client
from tests.support.server import Server

from .load import APP, Sender, http

VISITS_A_SECOND = 5
SAMPLES = 60
# How far the last third may lie above the middle one: a share of it, and an amount.
SLACK = {
    "memory MiB": (0.03, 1),
    "file MiB": (0.15, 1),
    "objects": (0.03, 500),
    "tasks": (0, 10),
    "threads": (0, 4),
    "descriptors": (0, 10),
}


class Census(BasePlugin):
    """An amqtt plugin, so that the server can be asked what is inside it."""

    def __init__(self, context):
        super().__init__(context)
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, self._write)

    def _write(self):
        gc.collect()
        Path("census.new").write_text(json.dumps({"tasks": len(asyncio.all_tasks()), "objects": len(gc.get_objects())}))
        Path("census.new").replace("census.json")


async def visit(server, n):
    """One client's whole life. Every other one has a persistent session, and every third vanishes."""
    will = (f"alarms/{n // 3}", "gone")
    client = await Client.connect(server.port, f"visitor-{n}", clean=n % 2 == 0, keep_alive=60, will=will)
    id, order = f"all-{n}", Sender(f"order{n}")
    for topic_filter in (f"workflows/{id}/events/#", f"ask/{id}", "unanswered"):
        await client.subscribe(topic_filter, 1 + n % 2)
    order.add_order()
    await order.flush(client)
    await client.publish(f"workflows/Everything/start/{id}", [n, True], qos=2)
    await client.publish(f"workflows/nobody-{n}/signal/lost", "{")
    await client.publish(f"rooms/{n % 20}", n, retain=True)
    await client.publish(f"workflows/{id}/signal/go/key")
    await client.receive(lambda message: message.topic == f"ask/{id}")
    if n % 5 == 0:
        await client.publish(f"workflows/{id}/cancel")
    elif n % 5 > 1:
        await client.publish(f"answer/{id}", n)
    ended = (await client.receive(lambda message: message.topic.endswith("/result"))).json
    assert ended["status"] != "failed" or ended["error"]["message"] == "some runs fail", ended
    status, _ = await asyncio.to_thread(http, server, f"/workflows/Echo/runs?id=http-{n}&wait=20s", b"1")
    assert status < 300
    if n % 3:
        await client.disconnect()
    else:
        client.abort()


async def sample(server):
    process, census = psutil.Process(server.process.pid), server.folder / "census.json"
    census.unlink(missing_ok=True)
    process.send_signal(signal.SIGUSR1)
    async with asyncio.timeout(60):
        while not census.exists():
            await asyncio.sleep(0.02)
    memory = process.memory_info()
    return json.loads(census.read_text()) | {
        "memory MiB": (memory.rss - memory.shared) / 2**20,  # Without the mapped file, which the kernel may drop.
        "file MiB": (server.folder / "data" / "data.mdb").stat().st_size / 2**20,
        "threads": process.num_threads(),
        "descriptors": process.num_fds(),
    }


async def soak(folder, seconds, progress=lambda sample: None):
    retention = max(seconds / 60, 5)
    config = {"session_expiry_interval": int(retention), "plugins": {"tests.faults.soak.Census": {}}}
    options = ("--retention", f"{retention}s", "--cached-runs", 50)
    env = {"PYTHONPATH": str(Path(__file__).parents[2])}
    samples, began, visits = [], time.monotonic(), 0
    with Server.serve(folder, APP, *options, config=config, env=env) as server:
        room = asyncio.Semaphore(8 * VISITS_A_SECOND)
        async with asyncio.TaskGroup() as visitors:
            while (passed := time.monotonic() - began) < seconds:
                await room.acquire()
                visits += 1
                visitors.create_task(visit(server, visits)).add_done_callback(lambda _: room.release())
                await asyncio.sleep(1 / VISITS_A_SECOND)
                if passed > len(samples) * seconds / SAMPLES:
                    samples.append(await sample(server))
                    progress(samples[-1])
        assert server.stop() == 0
        assert "ERROR" not in server.log
    return samples, visits


def thirds(samples, name):
    third = len(samples) // 3
    return [median(each[name] for each in samples[start : start + third]) for start in (0, third, 2 * third)]


def still_growing(samples):
    levels = {name: thirds(samples, name) for name in SLACK}
    return [name for name, (share, amount) in SLACK.items() if levels[name][2] > levels[name][1] * (1 + share) + amount]


def main(seconds=1200):
    with tempfile.TemporaryDirectory() as folder:
        samples, visits = asyncio.run(soak(folder, seconds, lambda sample: print(sample, flush=True)))
    print(f"{visits:,} clients came and went. The median of each third of the time:")
    for name in SLACK:
        print(f"{name:12}", *(f"{level:10,.1f}" for level in thirds(samples, name)))
    if growing := still_growing(samples):
        sys.exit(f"Still growing: {', '.join(growing)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
