import asyncio
import json

import pytest
from websockets.exceptions import ConnectionClosed

from mqttflow.topics.following import BACKLOG_EVENTS
from mqttflow.web import transcript, websocket
from tests.support.polling import until

from .app import ORDER
from .conftest import ask


async def test_events_are_stored_then_live_and_resume_where_they_stopped(http):
    await http.start("Approve", "o1", ORDER)
    waiting = await http.until("o1", status="waiting")
    seen = []
    async with http.events("o1") as events:
        async for name, event in events:
            seen.append((name, event))
            if event == waiting:
                await http.post("/runs/o1/signals/approve", json={"by": "ann"})
    numbers = [event["seq"] for _, event in seen]
    assert numbers == sorted(set(numbers))
    assert [event["status"] for _, event in seen if event.get("step") == "ship"] == ["pending", "completed"]
    assert seen[-1] == ("result", await http.result("o1"))

    async with http.events("o1", **{"Last-Event-ID": str(waiting["seq"])}) as events:
        rest = [(name, event.get("step")) async for name, event in events]
    assert rest == [("step", "ship"), ("turn", None), ("state", None), ("result", None)]
    assert (await http.get("/runs/o1/events", headers={"Last-Event-ID": str(numbers[-1])})).status_code == 204


async def test_a_quiet_stream_gets_comments_and_is_dropped_with_its_reader(http, monkeypatch):
    monkeypatch.setattr(transcript, "HEARTBEAT_SECONDS", 0.01)
    await http.start("Approve", "o1", ORDER)
    async with http.stream("GET", "/runs/o1/events") as response:
        async for line in response.aiter_lines():
            if line == ":":
                break
    await until(lambda: not http.site.service.followers._by_id and not http.site.figures.streams["sse"])


async def test_a_stalled_event_reader_holds_little_and_then_gets_every_step(http):
    await http.start("Loud", "l", [600, 30_000])
    reader, writer = await asyncio.open_connection(sock=http.narrow_socket())
    writer.write(b"GET /runs/l/events HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
    await reader.readuntil(b"data: ")
    [follower] = http.site.service.followers._by_id["l"]
    await http.post("/runs/l/signals/go")
    await http.result("l")
    assert follower.behind and len(follower.backlog) <= BACKLOG_EVENTS

    events = [json.loads(line[6:]) for line in (await reader.read()).split(b"\n") if line.startswith(b"data: ")]
    assert [int(event["output"]) for event in events if event.get("output")] == list(range(600))
    assert "result" in events[-1]
    writer.close()


async def test_a_socket_publishes_and_gets_retained_and_live_messages(http):
    await http.start("Echo", "old", wait="30s")
    async with http.socket() as ws:
        [status], _ = await ask(ws, "subscribe", "workflows/status")
        assert status["payload"] == "online"
        [stored], _ = await ask(ws, "subscribe", "workflows/+/events/result")
        assert (stored["topic"], stored["retained"]) == ("workflows/old/events/result", True)
        await ask(ws, "subscribe", "workflows/+/accepted")

        _, answer = await ask(ws, "publish", "workflows/Echo/start/new", payload={"a": 1})
        assert answer == {"op": "ack", "ref": 7, "id": "new", "duplicate": False}
        accepted, live = json.loads(await ws.recv()), json.loads(await ws.recv())
        assert accepted["topic"] == "workflows/Echo/accepted"
        assert (live["payload"]["result"], live["retained"]) == ({"a": 1}, False)

        for topic_filter in ("workflows/+/events/result", "workflows/+/accepted"):
            await ask(ws, "unsubscribe", topic_filter)
        await ask(ws, "publish", "workflows/Text/start/t", text="plain")
        await ask(ws, "publish", "workflows/Binary/start/b", base64="AP8=")
        assert [(await http.result(id))["result"] for id in "tb"] == ["plain", [0, 255]]
        assert (await ask(ws, "unsubscribe", "workflows/status"))[0] == []


async def test_commands_on_a_socket_keep_their_order(http):
    async with http.socket() as ws:
        for topic, text in (("Text/start/t", "wait"), ("t/signal/more", "ed"), ("t/signal/more", "ing")):
            await ws.send(json.dumps({"op": "publish", "topic": f"workflows/{topic}", "payload": text}))
        assert json.loads(await ws.recv())["id"] == "t"
        assert (await http.result("t"))["result"] == "waited"


async def test_a_bad_frame_gets_an_error_and_the_socket_goes_on(http):
    async with http.socket() as ws:
        await ws.send("hello")
        assert json.loads(await ws.recv())["code"] == "bad_payload"
        for op, topic, code in [
            ("publish", "workflows/x/events/state", "forbidden"),
            ("publish", "sensor/1", "bad_topic"),
            ("subscribe", "workflows/#/x", "bad_topic"),
            ("subscribe", "sensor/#", "bad_topic"),
            ("publish", "workflows/Echo/begin", "bad_topic"),
            ("publish", "workflows/Nope/start", "unknown_workflow"),
        ]:
            assert (await ask(ws, op, topic))[1]["code"] == code
    pages = await http.pages("/rejected", "rejected", limit=1)
    assert [[each["topic"] for each in page] for page in pages] == [["workflows/Nope/start"], ["workflows/Echo/begin"]]


async def test_a_stalled_socket_is_closed_but_a_large_snapshot_is_not_too_much(http, monkeypatch):
    monkeypatch.setattr(websocket, "BACKLOG_BYTES", 100_000)
    await http.start("Loud", "l", [300, 60_000])
    async with http.socket(sock=http.narrow_socket(), max_queue=1) as ws:
        await ask(ws, "subscribe", "workflows/l/events/step/#")
        await http.post("/runs/l/signals/go")
        await http.result("l")
        assert http.site.figures.streams["ws"] == 0
        with pytest.raises(ConnectionClosed) as closed:
            for _ in range(600):
                await ws.recv()
        assert closed.value.rcvd.code == 1013
    async with http.socket() as ws:
        assert len((await ask(ws, "subscribe", "workflows/l/events/step/#"))[0]) == 300
