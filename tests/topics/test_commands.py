import base64

import cbor2
import pytest

from .site import PREFIX, Site, until


async def test_payloads_as_devices_send_them_give_the_same_input(site):
    forms = [("start", b'{"a":1}'), ("start", b'\xef\xbb\xbf{"a":1}\r\n\0'), ("start.cbor", cbor2.dumps({"a": 1}))]
    for n, (verb, payload) in enumerate(forms):
        assert (await site.command(f"Echo/{verb}/r{n}", payload))["duplicate"] is False
        assert await site.result(f"r{n}") == {"a": 1}


async def test_each_bad_command_is_rejected_with_its_code(site):
    await site.command("Collect/start/c", 1)
    await site.command("Echo/start/e")
    await site.result("e")
    for subtopic, payload, code in [
        ("Nope/start", b"", "unknown_workflow"),
        ("nope/cancel", b"", "unknown_run"),
        ("nope/get", b"", "unknown_run"),
        ("c/signal/nope", b"", "unknown_signal"),
        ("Echo/strat", b"", "bad_topic"),
        ("Echo/start", b"{", "bad_payload"),
        ("Collect/start", b"[]", "invalid_input"),
        ("Collect/start/c", b"2", "conflict"),
        ("e/signal/x", b"", "finished"),
    ]:
        assert (await site.command(subtopic, payload))["code"] == code


async def test_signals_keep_their_order_and_only_a_key_makes_a_duplicate(site):
    client = await site.client()
    client.publish(f"{PREFIX}/Collect/start/c", 4)
    for key, text in [("", "on"), ("", "on"), ("/k", "15.10"), ("/k", "again"), ("", "off")]:
        client.publish(f"{PREFIX}/c/signal/press{key}", text)
    assert await site.result("c") == ["on", "on", "15.10", "off"]


async def test_many_clients_that_start_one_id_make_one_run(site):
    watcher = await site.client(f"{PREFIX}/Echo/accepted")
    for client in [await site.client() for _ in range(50)]:
        client.publish(f"{PREFIX}/Echo/start/e", 1)
    assert [answer.json["duplicate"] for answer in await watcher.receive_many(50)].count(False) == 1


async def test_events_come_in_order_and_are_retained_after_a_restart(site):
    watcher, seen = await site.client(f"{PREFIX}/e/events/#"), []
    await site.command("Echo/start/e", 1)
    await watcher.receive(lambda message: seen.append(message) or message.topic.endswith("result"))
    numbers = [message.json["seq"] for message in seen]
    assert numbers == sorted(set(numbers))
    await site.restart()
    retained = await (await site.client(f"{PREFIX}/e/events/#")).receive_many(4)
    assert {each.topic: each.payload for each in retained} == {each.topic: each.payload for each in seen}
    assert (await site.event("e", "step/a%2Fb/1"))["output"] == 1


@pytest.mark.parametrize("cleared", ["at once", "when accepted", "while down", "after restarts"])
async def test_a_retained_start_makes_one_run_whenever_it_is_cleared(site, cleared):
    topic, client = f"{PREFIX}/Echo/start", await site.client()
    if cleared == "at once":
        client.publish(topic, 1, retain=True)
    else:
        await site.command("Echo/start", 1, retain=True)
    if cleared == "after restarts":
        for _ in range(3):
            await site.restart()
        assert await site.retained(topic) == {}
    elif cleared == "while down" and site.broker:
        await site.engine.aclose()
    await (await site.client() if cleared == "after restarts" else client).publish(topic, b"", retain=True)
    if cleared == "while down":
        await site.restart()
    watcher = await site.client(f"{PREFIX}/+/events/state")
    await site.command("Echo/start/last")
    earlier = await until(watcher, lambda each: each.json["id"] == "last" and each.json["status"] == "completed")
    assert len({each.json["id"] for each in earlier} - {"last"}) == 1


async def test_an_empty_command_after_one_that_was_not_retained_acts(site):
    await site.command("Echo/start", 1)
    await site.restart()
    assert await site.result((await site.command("Echo/start"))["id"]) is None


async def test_bytes_are_taken_raw_and_shown_as_base64(site):
    await site.command("Raw/start/r", b"\xef\xbb\xbf\xff\0")
    await site.command("r/signal.cbor/more", cbor2.dumps(b"\0"))
    assert base64.b64decode(await site.result("r")) == b"\xef\xbb\xbf\xff\0\0"


async def test_a_will_is_a_command_and_force_cancels(site):
    await site.command("Collect/start/c", 1)
    (await site.client(will=(f"{PREFIX}/c/cancel", '{"force": true}'))).abort()
    assert (await site.event("c", "result"))["status"] == "cancelled"


async def test_a_payload_over_the_limit_is_too_large(kind, tmp_path):
    async with Site(tmp_path, kind, max_message_bytes=4000) as site:
        assert (await site.command("Raw/start", b"x" * 4001))["code"] == "too_large"
        assert (await site.command("Raw/start/r", b"x" * 4000))["id"] == "r"


async def test_resume_clears_the_result(site, tmp_path):
    await site.command("Needs/start/n", f'"{tmp_path}/file"')
    assert (await site.event("n", "result"))["status"] == "failed"
    (tmp_path / "file").touch()
    watcher = await site.client(f"{PREFIX}/n/events/result")
    await site.command("n/resume")
    await watcher.receive(lambda message: message.payload == b"")
    await site.command("n/cancel")
    assert (await site.event("n", "result"))["status"] == "cancelled"
