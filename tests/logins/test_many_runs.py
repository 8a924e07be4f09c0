"""The ACL holds for lists, counts and each run of a bulk command."""

import asyncio

import pytest

import mqttflow
from mqttflow.topics.finding import Finder
from tests.broker_plugin.app import Collect
from tests.support.programs import free_port

from .test_reloading import ANN, BOB, ROOT, http, replace, write_logins

RULES = """
user root
topic #
topic $mqttflow/#
user bob
topic workflows/bob/#
topic workflows/$runs/#
topic read workflows/status
user ann
topic workflows/#
topic deny workflows/hidden/#
topic deny workflows/guarded/cancel
topic $mqttflow/operate/#
topic deny $mqttflow/operate/foreign
"""
IDS = ("hidden", "a", "guarded", "foreign", "b")


@pytest.fixture
async def server(tmp_path, embed):
    write_logins(tmp_path, ROOT, ANN, BOB)
    (tmp_path / "acl").write_text(RULES)

    async def server():
        port, files = free_port(), {"passwords": str(tmp_path / "passwords"), "acl": str(tmp_path / "acl")}
        broker = await embed(plugins={}, http_port=port, **files)
        broker.http_port = port
        return broker

    return server


def client(broker, login):
    return mqttflow.connect(f"mqtt://{':'.join(login)}@127.0.0.1:{broker.port}")


async def start_all(broker):
    async with client(broker, ROOT) as root:
        for id in IDS:
            await root.start("Collect", id=id, tags={"site": "north"})


async def ended(workflows, id):
    async with asyncio.timeout(30):
        while (state := await workflows.bulk_state(id)).status == "running":
            pass
    return state


async def test_a_hidden_run_shows_in_no_page_cursor_or_count(server):
    await start_all(broker := await server())
    async with http(broker, ANN) as api, client(broker, ANN) as ann, client(broker, BOB) as bob:
        page = (await api.get("/runs?tag=site:north&limit=4")).json()
        assert ([run["id"] for run in page["runs"]], page["cursor"]) == (["b", "foreign", "guarded", "a"], None)
        assert (await api.get("/counts?prefix=hid")).json() == {"counts": []}
        assert await ann.count(tags={"site": "north"}) == len(await ann.list()) == 4
        assert (await bob.list(), await bob.count(prefix="h"), (await bob.bulk("cancel", prefix="a")).total) == (
            [],
            0,
            0,
        )


async def test_a_wait_for_a_lock_does_not_name_a_hidden_holder(server, monkeypatch):
    async def hold(self, ctx):
        async with ctx.lock("door"):
            await ctx.signal("never")

    monkeypatch.setattr(Collect, "run", hold)
    broker = await server()
    async with client(broker, ROOT) as root:
        for id in ("hidden", "a"):
            await root.start("Collect", id=id)
    for login, holders in ((ROOT, ["hidden"]), (ANN, [])):
        async with http(broker, login) as api:
            assert [wait["holders"] for wait in (await api.get("/runs/a")).json()["waiting_for"]] == [holders]


async def test_a_list_goes_only_to_the_client_that_asked(server, connect):
    await start_all(broker := await server())
    ann, sender = await connect(broker, login=ANN), await connect(broker, login=ROOT)
    await ann.subscribe("workflows/$runs/reply/#")
    async with client(broker, ROOT) as root:
        assert len(await root.list()) == len(IDS)
    await sender.publish("workflows/Double/start/marker", b"1")
    await ann.subscribe("workflows/marker/events/result")
    assert (await ann.receive()).topic.startswith("workflows/marker/")


async def test_a_bulk_command_needs_both_rights_for_each_run_and_is_its_senders_own(server):
    await start_all(broker := await server())
    async with client(broker, ANN) as ann, client(broker, ROOT) as root, http(broker, ANN) as api:
        state = await ended(ann, (await ann.bulk("cancel", {"force": True}, workflow="Collect")).id)
        assert (state.total, state.done, [each.id for each in state.refusals]) == (4, 2, ["guarded", "foreign"])
        assert [run.id for run in await root.list(status="cancelled")] == ["b", "a"]
        assert await root.bulk_state(state.id) == state
        others = await root.bulk("resume", prefix="hidden")
        assert [each["id"] for each in (await api.get("/bulk")).json()["bulks"]] == [state.id]
        assert (await api.post(f"/bulk/{others.id}/stop")).status_code == 404


async def test_the_rules_are_asked_again_after_a_restart(server, tmp_path, monkeypatch):
    await start_all(broker := await server())
    monkeypatch.setattr(
        broker.plugin.runtime.core.commits, "send_deferred", lambda _: None
    )  # So no run has its turn yet.
    async with client(broker, ANN) as ann:
        id = (await ann.bulk("cancel", {"force": True}, workflow="Collect")).id
    await broker.stop()
    replace(tmp_path / "acl", RULES + "topic deny $mqttflow/operate/b\n")
    await broker.start()
    async with client(broker, ANN) as ann:
        state = await ended(ann, id)
        assert (state.done, [each.id for each in state.refusals]) == (1, ["guarded", "foreign", "b"])


async def test_a_count_reads_no_runs_for_a_user_who_may_read_them_all(server, monkeypatch):
    await start_all(broker := await server())
    monkeypatch.setattr(Finder, "all", None)
    async with client(broker, ROOT) as root:
        assert await root.count(tags={"site": "north"}) == len(IDS)
