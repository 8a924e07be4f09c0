import asyncio

import cbor2
import pytest

from mqttflow import StoreError
from mqttflow.web.connection import HEAD_BYTES
from mqttflow.web.paths import to_segment
from tests.support.polling import until

from . import app
from .app import ORDER
from .conftest import problem


async def test_a_run_is_started_signalled_and_awaited(http):
    accepted = {"topic": "workflows/Approve/start/o1", "client_id": None, "id": "o1", "duplicate": False}
    assert await http.start("Approve", "o1", ORDER) == accepted
    assert await http.start("Approve", "o1", ORDER, wait="10ms") == accepted | {"duplicate": True}
    await http.until("o1", status="waiting")
    unfinished = await http.get("/runs/o1/result?wait=10ms")
    assert (unfinished.status_code, unfinished.json()) == (202, {"id": "o1", "status": "waiting"})

    for duplicate, key in ((False, '"k"'), (True, "k")):
        sent = await http.post("/runs/o1/signals/approve", json={"by": "ann"}, headers={"Idempotency-Key": key})
        assert (sent.status_code, sent.json()["duplicate"]) == (202, duplicate)
    result = await http.result("o1")
    assert (result["result"], result["cost"]) == ({"item": "TEA", "by": "ann"}, {"usd": 0.25})
    assert await http.start("Approve", "o1", ORDER, wait="30s") == result


async def test_a_start_takes_its_id_from_the_idempotency_key_or_makes_one(http):
    keyed = [await http.post("/workflows/Echo/runs", headers={"Idempotency-Key": "once"}) for _ in range(2)]
    assert [(each.json()["id"], each.json()["duplicate"]) for each in keyed] == [("once", False), ("once", True)]
    assert len({(await http.post("/workflows/Echo/runs")).json()["id"] for _ in range(2)}) == 2


async def test_a_run_completes_after_its_waiting_caller_has_left(http):
    waiting = asyncio.create_task(http.start("Approve", "o1", ORDER, wait="1h"))
    followed = http.site.service.followers._by_id
    await until(lambda: followed)
    waiting.cancel()
    await until(lambda: not followed)
    await http.post("/runs/o1/signals/approve", json={"by": "ann"})
    assert (await http.result("o1"))["status"] == "completed"


async def test_cancel_and_resume_act_and_a_failure_is_a_result(http):
    app.broken.add("f")
    failed = await http.start("Flaky", "f", wait="30s")
    assert (failed["status"], failed["error"]["message"]) == ("failed", "the line is down")
    app.broken.clear()
    assert (await http.post("/runs/f/resume")).status_code == 202
    assert (await http.result("f"))["status"] == "completed"

    await http.start("Approve", "o1", ORDER)
    await http.post("/runs/o1/cancel", json={"force": True})
    assert (await http.result("o1"))["status"] == "cancelled"
    assert (await http.json("/runs/o1/journal"))["entries"][-1]["force"] is True


async def test_bodies_are_read_as_their_media_type_says(http):
    for workflow, media_type, body, expected in [
        ("Echo", "application/x-www-form-urlencoded", b'{"a": 1}', {"a": 1}),  # What `curl -d` sends.
        ("Echo", "application/json; charset=utf-8", b'\xef\xbb\xbf{"a": 1}\r\n', {"a": 1}),
        ("Echo", "application/cbor", cbor2.dumps({"a": 1}), {"a": 1}),
        ("Text", "text/plain", b'"quoted"', '"quoted"'),
        ("Text", "application/json", b'"gr\\u00fcn"', "grün"),
        ("Binary", "application/octet-stream", b"\0\xff", [0, 255]),
        ("Binary", "application/json", b'"AP8="', [0, 255]),
    ]:
        sent = await http.post(
            f"/workflows/{workflow}/runs?wait=30s", content=body, headers={"Content-Type": media_type}
        )
        assert sent.json()["result"] == expected
    await http.start("Text", "t", "wait")
    await http.post("/runs/t/signals/more", json="ed")
    assert (await http.result("t"))["result"] == "waited"


async def test_each_mistake_gets_its_problem(http):
    await http.start("Approve", "open", ORDER)
    await http.start("Echo", "done", wait="30s")
    for request, body, expected in [
        ("POST /workflows/Nope/runs", b"", (404, "unknown_workflow")),
        ("POST /workflows/Approve/runs", b"{", (400, "bad_payload")),
        ("POST /workflows/Approve/runs", b'{"item": 1}', (422, "invalid_input")),
        ("POST /workflows/Echo/runs?id=open", b"", (409, "conflict")),
        ("POST /workflows/Echo/runs?id=a/b", b"", (400, "bad_topic")),
        ("POST /workflows/Echo/runs?id=", b"", (400, "bad_topic")),
        ("POST /workflows/Echo/runs?id=%ff", b"", (400, "bad_request")),
        ("POST /workflows/Echo/runs?ID=x", b"", (400, "bad_request")),
        ("POST /workflows/Echo/runs?id=x&id=y", b"", (400, "bad_request")),
        ("POST /workflows/Echo/runs?wait=soon", b"", (400, "bad_request")),
        ("POST /runs/open/signals/nope", b"", (404, "unknown_signal")),
        ("POST /runs/open%2Fsignals/cancel", b"", (400, "bad_topic")),
        ("POST /runs/open/cancel", b'{"forse": true}', (400, "bad_payload")),
        ("POST /runs/open/resume", b"", (409, "conflict")),
        ("POST /runs/done/signals/x", b"", (409, "finished")),
        ("POST /runs/nope/cancel", b"", (404, "unknown_run")),
        ("GET /runs/nope", b"", (404, "unknown_run")),
        ("GET /runs/nope/events", b"", (404, "unknown_run")),
        ("GET /runs/done%0A", b"", (400, "bad_topic")),
        ("GET /runs/%ff", b"", (400, "bad_request")),
        ("GET /runs?status=done", b"", (400, "bad_request")),
        ("GET /runs?limit=0", b"", (400, "bad_request")),
        (f"GET /runs?cursor={2**63}", b"", (400, "bad_request")),
        ("GET /runs/done/steps/1/output", b"", (400, "bad_request")),
        ("GET /runs/done/steps/2/output?step=say/it", b"", (404, "not_found")),
        ("GET /runs/done/journal/9/value", b"", (404, "not_found")),
        ("GET /runs/open/cancel", b"", (405, "method_not_allowed")),
        ("GET /nowhere", b"", (404, "not_found")),
    ]:
        assert problem(await http.request(*request.split(), content=body)) == expected, request
    assert len((await http.json("/runs"))["runs"]) == 2


@pytest.mark.parametrize("id", [".", "..", "a b%20&?", "größe"])
async def test_any_id_can_be_reached(http, id):
    await http.start("Echo", id)
    assert (await http.result(to_segment(id)))["id"] == id


async def test_an_oversized_body_is_refused_before_it_is_read(serve):
    http = await serve(max_message_bytes=1000)
    reader, writer = await asyncio.open_connection(http.base_url.host, http.base_url.port)
    writer.write(b"POST /workflows/Echo/runs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1001\r\n\r\n")
    assert b" 413 " in await reader.readline()
    writer.close()

    async def chunks():
        for _ in range(11):
            yield b" " * 100

    assert problem(await http.post("/workflows/Echo/runs", content=chunks())) == (413, "too_large")
    assert (await http.post("/workflows/Echo/runs", content=b" " * 1000)).status_code == 202


async def test_a_header_that_does_not_end_is_refused(http):
    reader, writer = await asyncio.open_connection(http.base_url.host, http.base_url.port)
    writer.write(b"GET /runs HTTP/1.1\r\nCookie: ".ljust(HEAD_BYTES + 1, b"x"))
    assert b"over the limit" in await reader.read()
    writer.close()


async def test_nothing_is_acknowledged_while_the_store_cannot_commit(http, monkeypatch):
    async def full(batch):
        raise StoreError("the disk is full")

    assert await http.json("/healthz") == {"status": "ok", "failure": None}
    with monkeypatch.context() as patch:
        patch.setattr(http.site.store, "commit", full)
        starting = asyncio.create_task(http.start("Echo", "e"))
        await until(lambda: http.site.runtime.failure)
        health = await http.get("/healthz")
        assert (health.status_code, health.json()["failure"]) == (503, "the disk is full")
        assert problem(await http.post("/workflows/Echo/runs")) == (503, "unavailable")
        assert not starting.done()
    assert (await starting)["id"] == "e"
    assert (await http.metrics())["runs_started_total", "Echo"] == 1
