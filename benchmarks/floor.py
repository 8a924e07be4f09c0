"""The least that the `signal` workload can take on this machine: `python -m benchmarks.floor`.

A bare server answers one byte after each of two synced records in the store's log. It has no MQTT, no workflow and no
events. Its client pauses as that workload does, which lets the processor and the disk go idle.
"""

import asyncio
import json
import multiprocessing
import random
import socket
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import uvloop

from mqttflow.runtime.store.lmdb import log

SAMPLES = 500


def serve(listener, folder):
    connection, _ = listener.accept()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    with connection, closing(log.Log.create(Path(folder, "log"))) as records:
        while connection.recv(1):
            for record in (b"signalled", b"completed"):
                records.append(record)
                connection.send(b".")


async def median_seconds(address):
    reader, writer = await asyncio.open_connection(*address)
    times = []
    for _ in range(SAMPLES):
        await asyncio.sleep(random.uniform(0.005, 0.015))
        began = time.perf_counter()
        writer.write(b".")
        await reader.readexactly(2)
        times.append(time.perf_counter() - began)
    writer.close()
    await writer.wait_closed()
    return statistics.median(times)


def main():
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as listener:
        server = multiprocessing.Process(target=serve, args=(listener, folder), daemon=True)
        server.start()
        seconds = uvloop.run(median_seconds(listener.getsockname()))
        server.join()
    print(json.dumps({"benchmark": "two bare commits", "p50_ms": round(seconds * 1000, 2)}))


if __name__ == "__main__":
    main()
