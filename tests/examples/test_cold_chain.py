import pytest

from examples.cold_chain import Alarm, Excursion, Heartbeat


@pytest.fixture
async def engine(start_engine):
    return await start_engine([Alarm, Excursion, Heartbeat])


async def read(engine, *readings):
    """One every four minutes."""
    for reading in readings:
        await engine.publish("cold/Kühlraum 1/temp", reading)
        await engine.skip("4m")


def pages(engine):
    return [(page.params["who"], page.json["what"]) for page in engine.broker.published("pager/{who}/page")]


async def test_a_door_that_is_opened_again_and_again_raises_no_alarm(engine):
    await read(engine, -19, -10, -10, -18, -10, b"-10\0", -18)
    assert pages(engine) == []


async def test_a_held_excursion_escalates_until_somebody_acknowledges(engine):
    warm = "above -15 degrees for 10m"
    await read(engine, -10, -9, -8)
    assert pages(engine) == [("technician", warm)]
    await engine.crash()
    await read(engine, -8, -18, -18, -18)  # That it cools does not make the food safe.
    assert pages(engine) == [("technician", warm), ("shift-lead", warm)]

    alarm = engine.broker.published("pager/#")[0].json["alarm"]
    await engine.publish("pager/manager/ack", {"alarm": "another"})
    await engine.publish("pager/technician/ack", {"alarm": alarm})
    await read(engine, *[-18] * 5)
    assert (await engine.result(alarm), len(pages(engine))) == ("technician", 2)


async def test_each_silence_raises_one_alarm_and_nonsense_counts_as_silence(engine):
    engine.broker.on("pager/+/page")(lambda page: engine.broker.publish("pager/me/ack", page.payload))
    await read(engine, -19, "nan", "unavailable", b"\xff", "")
    assert pages(engine) == [("technician", "no reading for 5m")]
    await read(engine, -19, "nan")
    assert len(pages(engine)) == 2
