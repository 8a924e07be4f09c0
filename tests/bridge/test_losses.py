"""Mosquitto with its default queue of 1,000 messages."""

import asyncio
import re

import pytest

from mqttflow.bridge.gaps import Gaps
from mqttflow.packets.client import Incoming
from tests.support.mosquitto import Mosquitto
from tests.support.polling import until
from tests.topics import site as sites
from tests.topics.site import PREFIX, Site

from .waits import APP


@pytest.fixture(autouse=True)
def default_queue(monkeypatch):
    monkeypatch.setattr(sites, "Mosquitto", lambda folder: Mosquitto(folder, max_queued_messages=None))


async def burst(site, count):
    client = await site.client()
    await asyncio.gather(*[client.publish(f"{PREFIX}/Echo/start/r{n}") for n in range(count)])


async def losses(site):
    return [each.message for each in await site.runtime.newest_rejections() if each.code == "lost"]


async def test_a_burst_of_10000_starts_loses_none(tmp_path):
    async with Site(tmp_path, "5", APP) as site:
        await burst(site, 10_000)
        await site.result("r9999")
        assert len(await site.runtime.store.find_runs([f"r{n}" for n in range(10_000)])) == 10_000
        assert await losses(site) == []


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
async def test_what_the_broker_drops_while_the_bridge_is_away_is_counted(tmp_path, protocol, caplog):
    async with Site(tmp_path, protocol, APP) as site:
        await site.engine.aclose()
        await burst(site, 1500)
        await site.start()
        await until(lambda: "lost" in caplog.text)
        missing = 1500 - len(await site.runtime.store.find_runs([f"r{n}" for n in range(1500)]))
        [report] = await losses(site)
        assert 0 < missing <= int(re.search(r"about (\d+)", report)[1]) <= missing + 5  # Markers are dropped too.


async def test_a_lost_session_is_reported_and_a_first_or_kept_one_is_not(site):
    await site.restart()
    assert await losses(site) == []
    await site.engine.aclose()
    site.broker.restart()
    await site.start()
    await site.command("Echo/start/e", 1)
    assert ["lost the bridge's session" in each for each in await losses(site)] == [True]


@pytest.mark.parametrize(
    ("ids", "missing"),
    [
        ([*range(1, 100), 150, 151, 160], 58),
        ([*range(65_400, 65_536), 1, 2, 3], 0),
        ([*range(30_000, 31_000), 5000], 39_535),
        ([*range(1, 200), *range(1, 100), 200, 201], 0),
        (range(1, 1000, 3), 0),
    ],
    ids=["gaps", "a wrap", "a gap across the wrap", "the lowest free id", "no order"],
)
def test_only_a_broker_that_numbers_in_sequence_shows_losses(ids, missing):
    gaps = Gaps(lambda topic: 0)
    assert sum(gaps.before(Incoming("t", b"", False, id.to_bytes(2))) for id in ids) == missing
