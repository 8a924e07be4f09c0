"""A packet over which the broker hangs up is set aside and reported, and everything else gets through."""

import pytest

from tests.support import polling
from tests.support.mosquitto import Mosquitto
from tests.topics import site as sites
from tests.topics.site import PREFIX, Site, until

from .waits import APP

DEEP = "/".join("d" * 202)


@pytest.fixture(params=["5", "3.1.1"])
async def site(request, tmp_path, monkeypatch):
    monkeypatch.setattr(sites, "Mosquitto", lambda folder: Mosquitto(folder, max_packet_size=2**20))
    async with Site(tmp_path, request.param, APP) as site:
        yield site


async def reported(site):
    await site.command("Echo/start/after", 1)
    assert await site.result("after") == 1
    return {each.topic for each in await site.runtime.newest_rejections()}


async def test_a_message_with_too_many_levels(site):
    device = await site.client("out/#")
    topics = ["out/1", "out/2", DEEP, "out/3", f"{DEEP}/too", "out/last"]
    await (await site.client()).publish(f"{PREFIX}/Tell/start", [{"topic": each, "payload": "x"} for each in topics])
    before = await until(device, lambda message: message.topic == "out/last")
    assert list(dict.fromkeys(each.topic for each in before)) == ["out/1", "out/2", "out/3"]
    assert await reported(site) == {DEEP, f"{DEEP}/too"}


async def test_an_event_that_is_too_large(site, caplog):
    await (await site.client()).publish(f"{PREFIX}/Large/start/large", 1_100_000)
    assert (await site.event("large", "state"))["id"] == "large"
    if site.kind == "5":  # CONNACK has told the limit.
        assert (await site.event("large", "result"))["result_ref"]
    else:
        await polling.until(lambda: "events/result" in caplog.text)
    assert await reported(site) == (set() if site.kind == "5" else {f"{PREFIX}/large/events/result"})


async def test_a_filter_with_too_many_levels(site):
    watcher = await site.client("watching")
    await watcher.publish(f"{PREFIX}/Hear/start/h", {"filter": DEEP})
    await watcher.receive()
    assert await reported(site) == {DEEP}
