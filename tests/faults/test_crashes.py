import asyncio
import signal
from contextlib import suppress

from tests.support.mqtt import Client
from tests.support.polling import until

from .kills import torment
from .load import event
from .soak import SLACK, still_growing


async def test_nothing_acknowledged_is_lost_or_repeated_under_kill_9(server):
    server.kill()
    report = await torment(server, kills=3, seed=1)
    assert report["acknowledged messages"] > 0


async def test_runs_whose_own_code_kills_the_process_are_blocked_and_can_be_resumed(server):
    with suppress(ConnectionError):
        client = await Client.connect(server.port)
        await asyncio.gather(*(client.publish(f"workflows/Deadly/start/{id}", 0.3) for id in "ab"))
    for _ in range(6):
        await until(lambda: server.process.poll() is not None)
        assert server.process.returncode == -signal.SIGKILL
        server.launch()
    server.wait_for_log("run b is blocked")
    (server.folder / "mended").touch()
    await until(server._is_listening)
    async with await Client.connect(server.port) as client:
        for id in "ab":
            assert (await event(client, id, "state"))["error"]["type"] == "CrashLoop"
            await client.publish(f"workflows/{id}/resume")
            assert (await event(client, id, "result"))["result"] == "survived"


def test_the_soak_tells_growth_from_a_level():
    samples = [dict.fromkeys(SLACK, min(n, 10)) | {"descriptors": n} for n in range(60)]
    assert still_growing(samples) == ["descriptors"]
