import asyncio

from mqttflow.runtime.model.records import Caller
from mqttflow.runtime.runs import rejections


async def refuse(http, *commands):
    """Each is a user, a client id, a topic under the prefix and a payload. Returns the list once they are in it."""
    service, handled = http.site.service, asyncio.Queue()
    for user, client, topic, payload in commands:
        service.command(f"workflows/{topic}", payload, Caller(client, user, "mqtt"), lambda: handled.put_nowait(None))
    for _ in commands:
        await handled.get()
    await http.start("Echo", "later", wait="30s")  # A rejection is written by the commit after its answer.
    return (await http.json("/rejected"))["rejected"]


async def test_repeats_are_one_entry_with_the_last_payload_and_the_clients(http):
    noise = [("ann", f"c{n % 3}", "Approve/start", b"{" + b" " * n) for n in range(30)]
    noisy, quiet = await refuse(http, noise[0], ("bob", "b", "Approve/start", b"{"), *noise[1:])
    assert (noisy["user"], noisy["count"], noisy["client_id"], noisy["other_clients"]) == (
        "ann",
        30,
        "c2",
        ["c1", "c0"],
    )
    assert noisy["payload"] == {"size": 30, "encoding": "text", "beginning": "{" + " " * 29}
    assert (quiet["user"], quiet["count"], quiet["first_at"]) == ("bob", 1, quiet["at"])
    assert (await http.metrics())["rejections_total", "bad_payload"] == 31

    http.site.runtime.core.rejections.forget()
    assert [each["count"] for each in await refuse(http, ("bob", "b", "Approve/start", b"{"))] == [2, 30]


async def test_a_noisy_sender_pushes_out_only_its_own_entries(http, monkeypatch):
    monkeypatch.setattr(rejections, "KEPT", 4)
    noise = [(None, "noisy", f"run-{n}/cancel", b"") for n in range(20)]
    kept = await refuse(http, (None, "quiet", "mine/cancel", b""), *noise)
    assert [each["topic"].split("/")[1] for each in kept] == ["run-19", "run-18", "run-17", "mine"]


async def test_a_payload_is_cut_short_and_hidden_if_it_may_hold_a_secret(http):
    payloads = [b"\xff", b'{"password": "hunter2', ("x" + "ü" * 1000).encode()]
    kept = await refuse(http, *[(None, "c", f"Nobody/start/{n}", each) for n, each in enumerate(payloads)])
    assert [tuple(each["payload"].values()) for each in reversed(kept)] == [
        (1, "base64", "/w=="),
        (21, "hidden", None),
        (2001, "text", "x" + "ü" * 499),
    ]
