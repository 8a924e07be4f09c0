"""Persistent sessions, and the bounds on what waits for a client."""

import asyncio
import queue
import threading
from contextlib import ExitStack

import paho.mqtt.client as paho
import pytest

from mqttflow.broker_plugin.mqtt.limits import WINDOW_MESSAGES
from mqttflow.broker_plugin.mqtt.session_store import Space
from tests.support.mqtt import PUBACK, PUBCOMP, PUBREC, PUBREL, Refused, ack_packet, publish_packet
from tests.support.server import Server

from .conftest import APP, payloads_until_marker, result_of


async def leave_subscribed(connect, broker, topic_filter, qos=1, **options):
    async with await connect(broker, "device", clean=False, **options) as device:
        await device.subscribe(topic_filter, qos)


async def test_sessions_queues_and_qos_2_states_survive_kill_9(tmp_path, connect):
    with Server.serve(tmp_path, APP) as server:
        await leave_subscribed(connect, server, "orders/#")
        sender = await connect(server, "sender", clean=False, acknowledge=False)
        await asyncio.gather(*(sender.publish("orders/1", n) for n in range(20)))
        await sender.publish("workflows/Collect/start/run")
        signal = publish_packet("workflows/run/signal/item", '"once"', qos=2, packet_id=900)
        await sender.ask(signal, PUBREC, 900)

        meter = await connect(server, "meter", clean=False, acknowledge=False)
        await meter.subscribe("credit", 2)
        await sender.ask(publish_packet("credit", b"10", qos=2, packet_id=901), PUBREC, 901)
        credit_id = (await meter.receive()).packet_id
        await meter.ask(ack_packet(PUBREC, credit_id), PUBREL, credit_id)

        server.restart()
        device = await connect(server, "device", clean=False)
        sender = await connect(server, "sender", clean=False, acknowledge=False)
        assert device.session_present
        assert await payloads_until_marker(device, sender, "orders/2") == [b"%d" % n for n in range(20)]

        meter = await connect(server, "meter", clean=False)
        assert await payloads_until_marker(meter, sender, "credit") == []
        assert (PUBREL, credit_id) in meter.replies

        await sender.ask(signal, PUBREC, 900)
        await sender.ask(ack_packet(PUBREL, 900), PUBCOMP, 900)

        server.restart()
        sender = await connect(server, "sender", clean=False)
        await sender.ask(publish_packet("workflows/run/signal/item", '"new"', qos=2, packet_id=900), PUBCOMP, 900)
        await sender.publish("workflows/run/signal/item", '"end"')
        assert await result_of(sender, "run") == ["once", "new"]


def test_paho_gets_qos_2_messages_once_and_in_order_under_repeated_kill_9(tmp_path):
    count, received, subscribed = 600, queue.Queue(), threading.Event()
    with Server.serve(tmp_path, APP) as server, ExitStack() as clients:

        def connect(client_id):
            client = paho.Client(
                paho.CallbackAPIVersion.VERSION2, client_id, clean_session=False, reconnect_on_failure=False
            )
            client.connect("127.0.0.1", server.port)
            client.loop_start()
            clients.callback(client.loop_stop)
            clients.callback(client.disconnect)
            return client

        reader, sender = connect("reader"), connect("sender")
        reader.on_message = lambda client, userdata, message: received.put(int(message.payload))
        reader.on_subscribe = lambda *_: subscribed.set()
        reader.subscribe("credit", 2)
        assert subscribed.wait(15)
        for first in range(0, count, 200):
            for n in range(first, first + 200):
                sender.publish("credit", n, qos=2)
            assert received.get(timeout=15) == first
            server.restart()
            # Left to retry by itself, paho forgets at its second attempt which messages it has released.
            for client in (reader, sender):
                client.loop_stop()
                client.reconnect()
                client.loop_start()
            assert [received.get(timeout=15) for _ in range(199)] == list(range(first + 1, first + 200))


async def test_what_was_acknowledged_or_unsubscribed_does_not_come_back_after_a_restart(embed, connect):
    broker = await embed()
    async with await connect(broker, "device", clean=False) as device:
        await device.subscribe("kept")
        await device.subscribe("dropped")
        await device.unsubscribe("dropped")
        await device.publish("kept", b"seen")
        await device.receive()
    await broker.restart()
    device = await connect(broker, "device", clean=False)
    await device.publish("dropped", b"unheard")
    assert await payloads_until_marker(device, device, "kept") == []


async def test_the_longest_client_id_and_filter_are_stored(embed, connect):
    broker, longest = await embed(), "ä" * 32_767
    async with await connect(broker, longest, clean=False) as device:
        await device.subscribe(longest)
    await (await connect(broker)).publish(longest, b"kept")
    await broker.restart()
    assert (await (await connect(broker, longest, clean=False)).receive()).payload == b"kept"


async def test_a_clean_connect_ends_the_stored_session(embed, connect):
    broker = await embed()
    await leave_subscribed(connect, broker, "orders")
    await (await connect(broker)).publish("orders", b"stale")
    assert not (await connect(broker, "device")).session_present
    await broker.restart()
    device = await connect(broker, "device", clean=False)
    assert not device.session_present
    await device.subscribe("orders")
    assert await payloads_until_marker(device, device, "orders") == []


async def test_another_login_with_the_same_client_id_neither_reads_nor_ends_a_session(embed, connect):
    broker = await embed(plugins={"tests.broker_plugin.plugins.Logins": {}})
    ann, bob = ("ann", "ann-password"), ("bob", "bob-password")
    await leave_subscribed(connect, broker, "letters", login=ann)
    await (await connect(broker)).publish("letters", b"for ann")
    for clean in (False, True):
        other = await connect(broker, "device", clean=clean, login=bob)
        await other.subscribe("marker")
        assert not other.session_present
        assert await payloads_until_marker(other, other, "marker") == []
    assert (await (await connect(broker, "device", clean=False, login=ann)).receive()).payload == b"for ann"


async def test_a_session_expires_after_the_brokers_interval(embed, connect):
    broker = await embed(broker={"session_expiry_interval": 0})
    await leave_subscribed(connect, broker, "orders")
    await (await connect(broker)).ping()
    assert not (await connect(broker, "device", clean=False)).session_present


async def test_a_full_queue_keeps_its_newest_messages_also_on_disk(embed, connect, caplog):
    broker = await embed(max_queued_messages=5)
    await leave_subscribed(connect, broker, "orders")
    sender = await connect(broker)
    await asyncio.gather(*(sender.publish("orders", n) for n in range(20)))
    await broker.restart()
    device = await connect(broker, "device", clean=False)
    assert await payloads_until_marker(device, device, "orders") == [b"%d" % n for n in range(15, 20)]
    assert caplog.text.count("The queue of client 'device' is full") == 1


async def test_a_long_queue_waits_on_disk_and_arrives_whole_and_in_order(embed, connect):
    broker, count = await embed(), 400
    await leave_subscribed(connect, broker, "orders", 2)
    sender = await connect(broker)
    await asyncio.gather(*(sender.publish("orders", b"%03d" % n + bytes(100_000), qos=1 + n % 2) for n in range(count)))
    for _ in range(2):
        queue = broker.broker.mqtt.sessions.by_key[None, "device"].deliveries.queue.stored
        assert sum(len(each.payload or b"") for each in queue) < 2 * 2**20
        await broker.restart()
    device = await connect(broker, "device", clean=False)
    received = await payloads_until_marker(device, device, "orders")
    assert received == [b"%03d" % n + bytes(100_000) for n in range(count)]
    async with asyncio.timeout(15):
        while await broker.broker.mqtt.store.read(Space.BODIES, object):
            await device.ping()


async def test_a_queued_message_that_cannot_be_read_is_reported_and_the_rest_arrive(embed, connect, caplog):
    broker = await embed()
    await leave_subscribed(connect, broker, "orders")
    sender = await connect(broker)
    for payload in (bytes(2**21), b"damaged", b"sound"):
        await sender.publish("orders", payload)
    broker.broker.mqtt.store.put(Space.BODIES, (1,), "no body")
    device = await connect(broker, "device", clean=False)
    assert await payloads_until_marker(device, device, "orders") == [bytes(2**21), b"sound"]
    assert "loses messages that cannot be read" in caplog.text


async def test_messages_on_disk_and_in_memory_leave_a_queue_in_the_order_sent(embed, connect5):
    broker = await embed()
    reader = await connect5(broker, acknowledge=False, SessionExpiryInterval=60, ReceiveMaximum=1)
    await reader.subscribe("t")
    for n in range(12):
        reader.publish("t", b"%d" % n, qos=int(n % 3 == 0))
    await reader.ping()
    reader.acknowledge = True
    reader.send(ack_packet(PUBACK, 1))
    assert [message.json for message in await reader.receive_many(12)] == list(range(12))


async def test_the_rows_of_format_1_are_read(embed, connect, caplog):
    broker = await embed()
    put, key = broker.broker.mqtt.store.put, (None, "device")
    put(Space.SESSIONS, key, True)
    put(Space.SUBSCRIPTIONS, (*key, "orders"), 1)
    for number, topic in enumerate(("orders", "with\ttab")):
        put(Space.DELIVERIES, (*key, number), [topic, b"queued", 1, False, None, 12, number, 0, True, False, False])
        put(Space.RETAINED, (topic,), [topic, b"retained", 1, None, False, False])
    await broker.restart()
    device = await connect(broker, "device", clean=False)
    assert await payloads_until_marker(device, device, "orders") == [b"queued"]
    await device.subscribe("+")
    assert await payloads_until_marker(device, device, "orders") == [b"retained"]
    assert caplog.text.count("clients refuse such a topic") == 2


async def tell(connect, broker, *payloads):
    client, run_id = await connect(broker), "-".join(payloads)
    await client.publish(f"workflows/Tell/start/{run_id}", [{"topic": "orders", "payload": each} for each in payloads])
    await result_of(client, run_id)
    return client


async def test_other_traffic_never_pushes_a_workflows_publish_out_of_a_full_queue(embed, connect):
    broker = await embed(max_queued_messages=3)
    await leave_subscribed(connect, broker, "orders")
    sender = await tell(connect, broker, "open", "close")
    await asyncio.gather(*(sender.publish("orders", n) for n in range(20)))
    assert broker.broker.mqtt.dropped_messages == 17
    await broker.restart()
    device = await connect(broker, "device", clean=False)
    assert await payloads_until_marker(device, device, "orders") == [b"open", b"close", b"17", b"18", b"19"]


async def test_a_queue_that_loses_a_workflows_publish_says_so(embed, connect, caplog):
    broker = await embed(max_queued_messages=2)
    await leave_subscribed(connect, broker, "orders")
    await tell(connect, broker, *"abcde")
    device = await connect(broker, "device", clean=False)
    assert await payloads_until_marker(device, device, "orders") == [b"b", b"c", b"d", b"e"]
    assert "loses its oldest messages from workflows, the first on 'orders'" in caplog.text


async def test_past_max_sessions_only_a_new_persistent_session_is_refused(embed, connect, caplog):
    broker = await embed(max_sessions=1)
    await leave_subscribed(connect, broker, "orders")
    await broker.restart()
    with pytest.raises(Refused, match="3"):
        await connect(broker, "another", clean=False)
    assert "at max_sessions" in caplog.text
    await connect(broker, "another")
    assert (await connect(broker, "device", clean=False)).session_present
    await connect(broker, "device")
    await connect(broker, "another", clean=False)


async def test_a_client_that_does_not_acknowledge_gets_one_window(embed, connect):
    broker = await embed()
    reader, sender = await connect(broker, acknowledge=False), await connect(broker)
    await reader.subscribe("t")
    await asyncio.gather(*(sender.publish("t", n) for n in range(WINDOW_MESSAGES + 10)))
    await reader.ping()
    assert reader.messages.qsize() == WINDOW_MESSAGES


async def test_a_client_that_stops_reading_slows_nobody_and_gets_the_newest_later(embed, connect):
    broker = await embed(max_queued_bytes=2**20)
    stalled, lively = await connect(broker, receive_buffer=2**16), await connect(broker)
    for client in (stalled, lively):
        await client.subscribe("t", 0)
    stalled.transport.pause_reading()
    for n in range(400):
        await lively.publish("t", b"%03d" % n + bytes(100_000))
        assert (await lively.receive()).payload[:3] == b"%03d" % n
    stalled.transport.resume_reading()
    numbers = [int(payload[:3]) for payload in await payloads_until_marker(stalled, lively, "t")]
    assert numbers == sorted(numbers)
    assert numbers[-1] == 399
    assert len(numbers) < 200


async def test_packet_ids_wrap_around_one_that_is_never_acknowledged(embed, connect):
    broker = await embed()
    reader, sender = await connect(broker, "reader", acknowledge=False), await connect(broker)
    await reader.subscribe("t")
    await sender.publish("t", b"stuck")
    stuck = await reader.receive()
    reader.acknowledge = True
    sender.send(publish_packet("t", b"") * 65_534)
    await sender.publish("t", b"same id")
    assert stuck.packet_id not in {message.packet_id for message in await reader.receive_many(65_534)}
    await reader.ping()
    assert reader.messages.empty()
    reader.send(ack_packet(PUBACK, stuck.packet_id))
    assert (await reader.receive()).payload == b"same id"
