"""Triggers with `held_for`, `silent_for`, `match` and `if_running="restart"`."""

import asyncio
from itertools import chain, repeat

import pytest

from mqttflow import Trigger, UsageError
from mqttflow.runtime.commit.participant import OnCommit
from mqttflow.runtime.features.devices import listening, watchers
from mqttflow.runtime.model.rows import WatchedTopic
from tests.runtime.commit.test_failed_commits import Disk

from ..effects import do, done, flow, held, release, status


async def alarm(ctx):
    await do(ctx, f"{ctx.input.params['name']} {ctx.input.text}")


def is_open(message):
    return message.text.startswith("open")


def door(held_for="10m", where=is_open):
    return flow(alarm, triggers=[Trigger("door/{name}", where=where, held_for=held_for, id="door-{name}")])


def sensor(silent_for="5m", **options):
    return flow(alarm, triggers=[Trigger("tele/{name}", silent_for=silent_for, id="silent-{name}", **options)])


def commits_of(engine):
    batches = []
    engine.runtime.join(OnCommit(batches.append))
    return batches


async def watched(engine):
    await engine.settle()
    return {each.topic: each.state for each in await engine.runtime.store.rows(WatchedTopic)}


async def report(engine, every, times, name="a"):
    for n in range(times):
        await engine.skip(every)
        await engine.publish(f"tele/{name}", n)


async def test_a_condition_fires_once_it_has_held_and_not_again_until_it_has_failed(serve):
    engine = await serve(door())
    await engine.publish("door/a", "open first")
    await engine.publish("door/b", "open")
    await engine.skip("9m59s")
    await engine.publish("door/a", "open still")
    await engine.publish("door/b", "closed")
    assert done == []
    await engine.skip("1s")
    assert done == ["a open first"]
    await engine.publish("door/a", "open still")
    await engine.restart(down="1h")
    await engine.skip("1h")
    for payload in ("closed", "open again"):
        await engine.publish("door/a", payload)
    await engine.skip("10m")
    assert done == ["a open first", "a open again"]
    assert await watched(engine) == {"door/a": "fired"}


async def test_a_hold_of_zero_is_the_rising_edge_also_in_a_burst_and_on_a_failing_disk(serve):
    engine = await serve(flow(alarm, triggers=[Trigger("door/{name}", where=is_open, held_for=0)]))
    Disk(engine, chain([True, True], repeat(False)).__next__)
    for payload in ("closed", "open 1", "open 2", "closed", "open 3", "closed"):
        engine.broker.publish("door/a", payload)
    assert await watched(engine) == {}
    assert done == ["a open 1", "a open 3"]


async def test_only_changes_are_written(serve):
    engine = await serve(door())
    await engine.publish("door/a", "open")
    batches = commits_of(engine)
    for _ in range(5):
        await engine.publish("door/a", "open")
        await engine.publish("door/b", "closed")
    assert batches == []


@pytest.mark.parametrize(("held_for", "grace"), [("10m", 30), ("8s", 8)])
async def test_after_a_restart_devices_get_time_to_say_that_it_is_over(serve, held_for, grace):
    engine = await serve(door(held_for))
    for name in "ab":
        await engine.publish(f"door/{name}", "open")
    await engine.crash(down="1h")
    await engine.skip(grace - 1)
    await engine.publish("door/a", "closed")
    assert done == []
    await engine.skip(1)
    assert done == ["b open"]


async def test_match_and_what_a_run_publishes_count_too(serve):
    async def opener(ctx):
        await ctx.publish("door/a", {"contact": False})

    watcher = flow(alarm, triggers=[Trigger("door/{name}", match={"contact": False}, held_for="1m")])
    engine = await serve(watcher, flow(opener, "Opener"))
    Disk(engine, chain([True], repeat(False)).__next__)
    await engine.start("Opener")
    await engine.publish("door/b", '{"contact":false,"linkquality":nan,}')
    await engine.publish("door/c", {"contact": True})
    await engine.skip("1m")
    assert done == ['a {"contact":false}', 'b {"contact":false,"linkquality":nan,}']


async def test_a_silence_fires_once_with_the_newest_reading_and_again_only_after_another(serve):
    engine = await serve(sensor())
    await report(engine, "20s", 3)
    await engine.skip("4m59s")
    assert done == []
    await engine.skip("1s")
    assert done == ["a 2"]
    await engine.restart()
    await engine.skip("1h")
    await engine.publish("tele/a", "back")
    await engine.skip("5m")
    assert done == ["a 2", "a back"]


@pytest.mark.parametrize("every", ["5s", "1m", "4m"])
async def test_readings_at_their_usual_pace_cost_no_write(serve, every):
    engine = await serve(sensor())
    await report(engine, every, 2)
    batches = commits_of(engine)
    await report(engine, every, 12)
    assert (batches, done) == ([], [])


async def test_only_readings_that_meet_where_are_heard(serve):
    engine = await serve(sensor(where=lambda message: message.text != "nan"))
    await engine.publish("tele/a", "4")
    for _ in range(5):
        await engine.publish("tele/a", "nan")
        await engine.publish("tele/b", "nan")
        await engine.skip("1m")
    assert done == ["a 4"]


@pytest.mark.parametrize("every", ["20s", "4m"])
async def test_downtime_is_no_silence_even_if_it_swallows_a_reading(serve, every):
    engine = await serve(sensor())
    await report(engine, every, 3)
    await engine.skip(every)
    await engine.crash(down="3d")
    await report(engine, every, 3)
    assert done == []


async def test_a_restart_delays_an_alarm_a_little(serve):
    engine = await serve(sensor())
    await report(engine, "10s", 3)
    await engine.skip("4m")
    await engine.crash(down="1d")
    await engine.skip("59s")
    assert done == []
    await engine.skip("31s")
    assert done == ["a 2"]


async def test_restarts_that_come_faster_than_the_readings_do_not_put_the_alarm_off_for_ever(serve):
    engine = await serve(sensor())
    await report(engine, "4m", 3)
    for _ in range(5):
        await engine.skip("2m")
        await engine.crash()
    assert done == ["a 1"]  # The newest reading was never written.


async def test_two_restarts_are_no_silence_though_the_second_swallows_a_slow_sensors_reading(serve):
    engine = await serve(sensor())
    await report(engine, "4m", 3)
    await engine.crash()
    await engine.skip("3m50s")
    await engine.crash(down="20s")
    await engine.skip("3m50s")
    await engine.publish("tele/a", "in time")
    assert done == []
    await engine.skip("5m")
    assert done == ["a in time"]


async def test_a_silence_that_follows_an_overdue_reading_is_saved_in_time(serve):
    engine = await serve(sensor())
    await report(engine, "40s", 2)
    await engine.skip("4m")
    await engine.crash()
    await engine.skip("90s")
    assert done == ["a 1"]


async def test_readings_in_bursts_cost_no_write(serve):
    engine = await serve(sensor())
    for minute in range(6):
        if minute == 3:
            batches = commits_of(engine)
        await report(engine, "1m", 1)
        await report(engine, "10ms", 20)
    assert (batches, done) == ([], [])


async def test_a_hold_that_a_run_ends_stays_ended_though_its_row_was_still_waiting(serve):
    async def closer(ctx):
        await ctx.publish("door/a", "closed")

    engine = await serve(door(), flow(closer, "Closer", triggers=[Trigger("close")]))
    engine.broker.publish("close")
    engine.broker.publish("door/a", "open")
    assert [list(each.topics) for each in engine.runtime.core.watches.watchers.values()] == [["door/a"]]
    assert await watched(engine) == {}


async def test_where_sees_the_properties_of_a_reading_also_after_a_restart(serve):
    engine = await serve(sensor(where=lambda message: message.content_type == "text/plain"))
    await engine.publish("tele/a", "typed", content_type="text/plain")
    await engine.restart()
    await engine.skip("5m")
    assert done == ["a typed"]


async def test_a_broker_that_was_away_is_no_silence(serve):
    engine = await serve(sensor())
    await report(engine, "1m", 3)
    engine._time.advance(3600 * 10**6)
    engine.runtime.hear_again()
    await engine.skip("4m59s")
    assert done == []
    await engine.skip("1s")
    assert done == ["a 2"]


async def test_a_pause_of_the_process_is_no_silence(serve, monkeypatch):
    engine = await serve(sensor())
    await report(engine, "1m", 3)
    engine.runtime.core.watches._notice_pause()
    later = listening.machine_ns() + 3600 * 10**9
    monkeypatch.setattr(listening, "machine_ns", lambda: later)
    engine._time.advance(3600 * 10**6)
    await engine.skip("4m")
    assert done == []
    await engine.skip("1m")
    assert done == ["a 2"]


async def test_a_forgotten_topic_fires_nothing_until_it_is_heard_again(serve):
    engine = await serve(sensor())
    for name in "ab":
        await engine.publish(f"tele/{name}", 1)
    await engine.runtime.forget("tele/a")
    assert await watched(engine) == {"tele/b": "reporting"}
    await engine.skip("1h")
    await engine.publish("tele/a", 2)
    await engine.skip("1h")
    assert done == ["b 1", "a 2"]


async def test_topics_past_the_limit_are_reported_at_a_bounded_rate(serve):
    engine = await serve(sensor(), max_watched_topics=2)
    for name in "abcde":
        await engine.publish(f"tele/{name}", 1)
    assert list(await watched(engine)) == ["tele/a", "tele/b"]
    [rejection] = await engine.runtime.newest_rejections()
    assert (rejection.topic, rejection.code) == ("tele/c", "too_large")
    assert "max_watched_topics" in rejection.message


async def test_readings_past_the_memory_limit_are_watched_without_their_payload(serve, monkeypatch):
    monkeypatch.setattr(watchers, "MOST_REMEMBERED_BYTES", 10)
    engine = await serve(sensor())
    for name, reading in [("a", "12345678"), ("b", "12345"), ("a", "1234"), ("c", "123456"), ("d", "1")]:
        await engine.publish(f"tele/{name}", reading)
    await engine.skip("5m")
    assert sorted(done) == ["a 1234", "b ", "c 123456", "d "]


async def test_a_hold_past_the_memory_limit_is_reported_until_another_has_ended(serve, monkeypatch):
    monkeypatch.setattr(watchers, "MOST_REMEMBERED_BYTES", 10)
    engine = await serve(door())
    await engine.publish("door/a", "open wide")
    await engine.restart([door()])
    await engine.publish("door/b", "open")
    assert list(await watched(engine)) == ["door/a"]
    [rejection] = await engine.runtime.newest_rejections()
    assert rejection.topic == "door/b" and "MiB of messages" in rejection.message
    await engine.publish("door/a", "closed")
    await engine.publish("door/b", "open")
    assert list(await watched(engine)) == ["door/b"]


@pytest.mark.parametrize("new", [[], [door("20m")], [door(where=lambda message: message.text == "ajar")], [sensor()]])
async def test_a_changed_or_removed_trigger_leaves_no_state(serve, new):
    engine = await serve(door())
    await engine.publish("door/a", "open")
    await engine.restart(new)
    assert await watched(engine) == {}
    await engine.skip("1h")
    assert done == []


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"held_for": 1, "silent_for": 1, "where": bool}, "write two triggers"),
        ({"held_for": 1}, "needs a `where` or a `match`"),
        ({"silent_for": 0}, "longer than 0"),
        ({"if_running": "restart"}, "needs an `id`"),
        ({"if_running": "again", "id": "x"}, "'ignore', 'signal' or 'restart'"),
    ],
)
def test_options_that_cannot_work_are_refused(options, says):
    with pytest.raises(UsageError, match=says):
        Trigger("t", **options)


async def test_a_restart_cancels_the_run_and_starts_the_newest_message_after_its_clean_up(serve):
    async def light(ctx):
        await do(ctx, f"on {ctx.input.text}")
        try:
            await ctx.sleep("1m")
        except asyncio.CancelledError:
            await do(ctx, "clean-up", held)
            raise
        await do(ctx, "off")

    engine = await serve(flow(light, triggers=[Trigger("motion", id="light", if_running="restart")]), patience=0.05)
    for payload in "abc":
        await engine.publish("motion", payload)
    await engine.crash()
    assert done == ["on a"]
    await release(engine, "clean-up")
    await engine.skip("1m")
    assert done == ["on a", "clean-up", "on c", "off"]
    assert [await status(engine, id) for id in ("light~1", "light~2")] == ["cancelled", "completed"]
