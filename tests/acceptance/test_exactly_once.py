import asyncio
from pathlib import Path

from mqttflow import Engine
from tests.support.mqtt import Client
from tests.support.server import Server

RUNS, KILLS = 1000, 5


async def test_each_acknowledged_run_counts_exactly_once_under_repeated_kills(tmp_path):
    unacknowledged = [f"run-{n}" for n in range(RUNS)]

    async def start_some(client, count):
        acks = {}
        for id in unacknowledged[:count]:
            acks[id] = client.publish(f"workflows/Count/start/{id}")
            if len(acks) % 20 == 0:
                await acks[id]
        return acks

    with Server.serve(tmp_path, Path(__file__).with_name("counter_app.py")) as server:
        for kill in range(KILLS):
            client = await Client.connect(server.port)
            acks = await start_some(client, RUNS // KILLS - 10)  # The last few are on their way at the kill.
            await asyncio.sleep(kill / 500)  # Each kill meets another moment.
            server.kill()
            await client.wait_closed()
            # What was acknowledged is never sent again, so a start that was lost would never complete.
            unacknowledged = [id for id in unacknowledged if id not in acks or acks[id].exception()]
            server.start()

        async with await Client.connect(server.port) as client:
            await asyncio.gather(*(await start_some(client, RUNS)).values())
            await client.subscribe("workflows/+/events/result")
            counts = {}
            while len(counts) < RUNS:
                result = (await client.receive()).json
                counts[result["id"]] = result["result"]
            await client.subscribe("workflows/+/events/state")
            await client.receive(lambda state: state.json.get("attempt", 0) > 1)  # The kills did meet runs at work.

    assert sorted(counts.values()) == list(range(1, RUNS + 1))
    async with Engine([], tmp_path / "data") as stored:
        assert stored.tables.Counter.get("runs")["count"] == RUNS
