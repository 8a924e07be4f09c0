"""The broker under load: plain traffic beside amqtt and Mosquitto, many clients, and a large store.

Run `python -m benchmarks.broker [plain] [clients] [retained]` from the checkout. Every server is a
process of its own on loopback, with default settings, and one Python process plays all the clients.
"""

import asyncio
import itertools
import resource
import statistics
import tempfile
import time
from pathlib import Path

import psutil
import uvloop

from tests.support.mqtt import Client, publish_packet
from tests.support.programs import free_port, require
from tests.support.server import Server

from .choosing import choose
from .filling import fill

APP = """
from mqttflow import Workflow

async def step(i):
    return {"i": i, "v": "x" * 64}

class Chain(Workflow):
    async def run(self, ctx):
        return [await ctx.step("step", step, i) for i in range(3)]
"""
IN_FLIGHT = 64
ROUNDS = 3
run_ids = (f"run-{n}" for n in itertools.count())


def mqttflow(folder):
    (folder / "app.py").write_text(APP)
    return Server.serve(folder, "app.py")


def mosquitto(folder):
    port = free_port()
    (folder / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n")
    return Server(folder, [require("mosquitto"), "-c", "mosquitto.conf"], port)


def cpu_seconds(server):
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


async def keep_in_flight(sender, receiver, topics, payload, count):
    """Publish `count` messages at QoS 1, a new one for each that `receiver` gets. Returns the rate."""
    sent, began = 0, time.perf_counter()
    packet_ids = itertools.cycle(range(1, 65536))
    async with asyncio.timeout(600):
        for received in range(count):
            if receiver.messages.empty():
                more = min(count, received + IN_FLIGHT) - sent
                sender.send(
                    b"".join(publish_packet(next(topics), payload, packet_id=next(packet_ids)) for _ in range(more))
                )
                sent += more
            await receiver.messages.get()
    rate = count / (time.perf_counter() - began)
    sender.replies.clear()
    return rate


async def run_workflows(server, count):
    async with await Client.connect(server.port) as client:
        await client.subscribe("workflows/+/events/result")
        await skip_retained(client)
        starts = (f"workflows/Chain/start/{run_id}" for run_id in run_ids)
        return await keep_in_flight(client, client, starts, b"", count)


async def skip_retained(client):
    """Nothing marks the end of the retained messages, so wait until they have stopped coming."""
    while True:
        try:
            await asyncio.wait_for(client.messages.get(), 0.5)
        except TimeoutError:
            return


async def plain(folder, scale):
    """QoS 1 from one publisher to one subscriber."""
    rates = {}
    for name, make, count in (
        ("mqttflow", mqttflow, 100_000),
        ("amqtt", lambda folder: Server.stock(folder, None), 5_000),
        ("Mosquitto", mosquitto, 100_000),
    ):
        count = int(count * scale)
        with make(folder) as server:
            sender, receiver = await Client.connect(server.port), await Client.connect(server.port)
            await receiver.subscribe("tele/#")
            topics, cpu = itertools.repeat("tele/plug/SENSOR"), cpu_seconds(server)
            rounds = [await keep_in_flight(sender, receiver, topics, b"x" * 64, count) for _ in range(ROUNDS)]
            micros = (cpu_seconds(server) - cpu) / (ROUNDS * count) * 1e6
        rates[name] = statistics.median(rounds)
        print(f"plain QoS 1, {name}: {rates[name]:,.0f} messages/s, {micros:.1f} µs of server CPU each")
    print(f"plain QoS 1: {rates['mqttflow'] / rates['amqtt']:.1f}x amqtt (target: 3x or more)")


async def clients(folder, scale):
    """Workflow throughput with and without idle clients. Rounds alternate, since the store grows."""
    crowd_size, runs = int(5_000 * scale), int(5_000 * scale)
    alone, crowded, connecting = [], [], []

    async def join(server, n):
        client = await Client.connect(server.port, f"device-{n}", keep_alive=600)
        await client.subscribe(f"cmnd/device-{n}/#" if n % 2 else f"workflows/device-{n}/events/#")
        return client

    with mqttflow(folder) as server:
        await run_workflows(server, runs // 5)
        for _ in range(ROUNDS):
            alone.append(await run_workflows(server, runs))
            crowd, began = [], time.perf_counter()
            for first in range(0, crowd_size, 250):
                crowd += await asyncio.gather(*(join(server, n) for n in range(first, min(first + 250, crowd_size))))
            connecting.append(time.perf_counter() - began)
            crowded.append(await run_workflows(server, runs))
            await asyncio.gather(*(client.disconnect() for client in crowd))
    without, among = statistics.median(alone), statistics.median(crowded)
    print(f"{crowd_size:,} clients connect and subscribe in {statistics.median(connecting):.2f} s")
    print(f"workflows: {without:,.0f} runs/s alone, {among:,.0f} among them")
    print(f"{crowd_size:,} clients cost {1 - among / without:.0%} (target: under 20%)")


async def retained(folder, scale):
    """Subscribing to one run, and to all, on a large store just after a restart."""
    runs = int(100_000 * scale)
    await fill(folder / "data", runs)
    with mqttflow(folder) as server:
        reader, bystander = await Client.connect(server.port), await Client.connect(server.port)

        began, states, pings = time.perf_counter(), {}, []
        await reader.subscribe("workflows/+/events/state")

        async def read_all():
            while len(states) < runs:
                states[(await reader.messages.get()).topic] = True

        reading = asyncio.create_task(asyncio.wait_for(read_all(), 600))
        while not reading.done():
            asked = time.perf_counter()
            await bystander.ping()
            pings.append(time.perf_counter() - asked)
            await asyncio.sleep(0.005)
        await reading
        seconds = time.perf_counter() - began
        print(f"all {runs:,} states stream in {seconds:.1f} s; slowest ping beside it: {max(pings) * 1e3:.0f} ms")

        times = []
        for topic in list(states)[:: max(1, runs // 200)]:
            began = time.perf_counter()
            await bystander.subscribe(topic.replace("/state", "/#"))
            await bystander.receive_many(6)  # State, result, three steps and one turn.
            times.append((time.perf_counter() - began) * 1e3)
        middle, worst = statistics.median(times), max(times)
        print(f"one run of {runs:,}: median {middle:.2f} ms, worst {worst:.2f} ms (target: under 10 ms)")


def main():
    benchmarks, scale = choose(__doc__, plain, clients, retained)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65_536), most_files))
    for benchmark in benchmarks:
        with tempfile.TemporaryDirectory() as folder:
            uvloop.run(benchmark(Path(folder), scale))


if __name__ == "__main__":
    main()
