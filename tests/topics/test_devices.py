async def test_a_request_is_repeated_and_takes_only_a_live_matching_reply(site):
    device = await site.client("rpc/in")
    await device.publish("rpc/plug/out", {"id": 7, "old": True}, retain=True)
    await site.command("Ask/start/a")
    await device.receive_many(2)
    device.publish("rpc/plug/out", {"id": 8})
    device.publish("rpc/plug/out", {"id": 7})
    assert await site.result("a") == [{"who": "plug"}, {"id": 7}]


async def test_overlapping_filters_deliver_each_message_once_and_no_echo(site):
    device = await site.client("dev/own")
    await site.command("Listen/start/l", False)
    await device.receive()
    for payload in ("1", "1", "not JSON", "0", "2", "9"):
        device.publish("dev/a", payload)
    assert await site.result("l") == [1, 1, 2]


async def test_an_inbox_gets_retained_messages_if_asked_and_wills_after_a_restart(site):
    device = await site.client("dev/own")
    await device.publish("dev/a", "3", retain=True)
    await site.command("Listen/start/l", True)
    await device.receive()
    await site.restart()
    (await site.client(will=("dev/b", "9"))).abort()
    assert await site.result("l") == [3]


async def test_a_trigger_numbers_its_runs_and_the_bare_id_reaches_the_newest(site):
    sensor = await site.client()
    for id, reading in (("hot-a%25", 9), ("hot-a%25~2", 12)):
        for payload in (1, "nan!", reading, 30):
            await sensor.publish("cold/a%/temp", payload)
        assert (await site.command("hot-a%25/signal/ack", 1))["id"] == id
        assert await site.result(id) == [reading, 1]
