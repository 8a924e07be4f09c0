"""A damaged record stops at most its own run, on both stores."""

import asyncio
import itertools
import time
from contextlib import ExitStack, asynccontextmanager

import httpx
import pytest

from mqttflow import Engine, Rejected, RunFailed, asgi_app
from mqttflow.runtime.commit import loop
from mqttflow.runtime.commit.commits import Commits
from mqttflow.runtime.features.retention import Retention
from mqttflow.runtime.model.messages import Job
from mqttflow.runtime.model.records import Cause, Status, Turn
from mqttflow.runtime.model.rows import StoredMessage
from mqttflow.runtime.runs import replays
from mqttflow.runtime.runs.driver import Driver
from mqttflow.runtime.store import checksums
from mqttflow.runtime.store.damage import UNREADABLE
from mqttflow.runtime.store.keys import digest, number
from mqttflow.runtime.store.lmdb import index
from mqttflow.runtime.store.lmdb.checking import verify
from mqttflow.runtime.store.lmdb.folder import open_folder
from mqttflow.runtime.store.shards import EVERY_SHARD
from tests.runtime.store.records import commit, new_run
from tests.support.mqtt import Client
from tests.support.polling import until
from tests.support.postgres import sql

from . import damage_app as app

JUNK = b"\xc1 junk"
# Where the victim's records lie: in LMDB a database and the start of a key, and in PostgreSQL a table and a condition.
OURS = "serial = {serial}"
PLACES = {
    "record": ("runs", b"%bh", "runs", OURS),
    "entry": ("runs", b"%bg" + number(1), "journal", OURS + " AND n = 1"),
    "entries": ("runs", b"%bg", "journal", OURS),
    "last entry": ("runs", b"%bg" + number(5), "journal", OURS + " AND n = 5"),
    "checkpoint": ("runs", b"%bfcount", "checkpoints", OURS + " AND step = 'count'"),
    "checkpoints": ("runs", b"%bf", "checkpoints", OURS),
    "turn": ("runs", b"%be", "turns", OURS),
    "blob": ("blobs", b"", "blobs", "true"),
    "subscription": ("rows", b"subscriptions\0", "subscriptions", "true"),
    "lock request": ("rows", b"tickets\0", "tickets", "granted"),
    "session": ("rows", b"notes\0" + digest("mqtt.sessions"), "notes", "true"),
}


@pytest.fixture(params=["lmdb", "lmdb with every run indexed", "postgres"])
def place(request, tmp_path, monkeypatch):
    if "indexed" in request.param:
        monkeypatch.setattr(index, "YOUNG_SERIALS", 0)
    return request.getfixturevalue("database") if request.param == "postgres" else tmp_path / "data"


def damage(place, part, serial, junk=JUNK):
    """Without `junk`, the records are deleted."""
    db, start, table, condition = PLACES[part]
    if isinstance(place, str):
        column = "zstd" if table == "blobs" else "record"
        action = f"UPDATE {table} SET {column} = '\\x{junk.hex()}'" if junk else f"DELETE FROM {table}"
        assert sql(place, f"{action} WHERE {condition.format(serial=serial)} RETURNING 1")
        return
    with ExitStack() as cleanup:
        env, dbs = open_folder(place, cleanup, readonly=False)
        with env.begin(dbs[db], write=True) as txn:
            keys = [
                key for key, value in txn.cursor() if value and key.startswith(start.replace(b"%b", number(serial)))
            ]
            assert keys
            for key in keys[:1] if part == "lock request" else keys:
                txn.put(key, junk) if junk else txn.delete(key)


@asynccontextmanager
async def serving(place, **settings):
    async with Engine(app.WORKFLOWS, place, **settings) as engine, asyncio.timeout(20):
        await until(lambda: engine.service.runtime.store.shards.held == EVERY_SHARD)
        transport = httpx.ASGITransport(asgi_app(engine, allow_anonymous=True))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as engine.http:
            yield engine


async def reach(engine, id, status, kind=None):
    while True:
        state = await engine.get(id)
        if state.status == status and kind in (None, *(wait.kind for wait in state.waiting_for)):
            return state
        await asyncio.sleep(0.005)


async def health(engine):
    response = await engine.http.get("/healthz")
    return response.status_code, response.json()["status"]


@pytest.fixture
async def victim(place, monkeypatch):
    """The serial of a run that holds a lock and sleeps. Its timer is due when the next engine opens, before another."""
    async with serving(place) as engine:
        await engine.start(app.Parent, id="parent")
        await reach(engine, "parent", "waiting", "child")
        await reach(engine, "victim", "waiting", "signal")
        await engine.signal("victim", "first")
        await engine.start(app.Waiter, id="waiter")
        await engine.start(app.Sleeper, id="sleeper")
        await reach(engine, "waiter", "waiting", "lock")
        return (await engine.service.runtime.store.find_run("victim")).serial


def let_hours_pass(engine, hours):
    runtime = engine.service.runtime
    read, more = runtime.clock.read, hours * 3600 * 10**6
    runtime.clock.read = lambda: tuple(each + more for each in read())
    runtime.clock.steady = lambda: runtime.clock.read()[1]
    runtime.core.alarms.check()


async def all_can_be_listed(engine):
    assert {run["id"] for run in (await engine.http.get("/runs")).json()["runs"]} >= {"victim", "sleeper"}
    topics = {topic async for page in engine.service.retained("workflows/#") for topic, _ in page}
    assert topics >= {"workflows/victim/events/state", "workflows/parent/events/state"}


@pytest.mark.parametrize(
    ("part", "junk"),
    [(part, JUNK) for part in ("record", "entry", "checkpoints", "blob", "subscription", "lock request")]
    + [(part, None) for part in ("entry", "last entry", "checkpoint")],
)
async def test_a_damaged_run_is_blocked_and_can_be_cancelled_while_the_others_go_on(place, victim, part, junk):
    damage(place, part, victim, junk)
    async with serving(place) as engine:
        await all_can_be_listed(engine)
        if part == "lock request":
            await engine.start(app.Waiter, id="second waiter")
        if part in ("lock request", "subscription"):
            await reach(engine, "victim", "blocked")
        let_hours_pass(engine, 3)
        assert await engine.result("sleeper") == "woke"
        assert (await reach(engine, "victim", "blocked")).error.type == "DamagedRecord"
        with pytest.raises(Rejected, match="damaged or missing"):
            await engine.resume("victim")
    async with serving(place) as engine:
        assert await health(engine) == (200, "damaged")
        await engine.start(app.Victim, id="victim")
        await all_can_be_listed(engine)
        await engine.cancel("victim", force=True)
        assert [await engine.result(id) for id in ("parent", "waiter")] == ["RunCancelled", "entered"]
        assert await health(engine) == (200, "ok")
        assert await asyncio.to_thread(engine.tables.Counts.get, "all") == {"id": "all", "times": 1}
        let_hours_pass(engine, 24 * 365)
        while await engine.service.runtime.store.counts():
            await asyncio.sleep(0.005)
    assert isinstance(place, str) or verify(place).problems == []


async def test_a_damaged_history_that_is_long_enough_to_replay_in_slices_stops_no_other_timer(tmp_path, monkeypatch):
    monkeypatch.setattr(replays, "LONG_ENTRIES", 0)
    async with serving(tmp_path) as engine:
        for id in ("victim", "sleeper"):
            await engine.start(app.Sleeper, id=id)
    damage(tmp_path, "entries", 1)
    async with serving(tmp_path) as engine:
        let_hours_pass(engine, 3)
        assert await engine.result("sleeper") == "woke"
        assert (await engine.get("victim")).error.type == "DamagedRecord"


async def test_a_run_whose_record_is_gone_keeps_its_id(tmp_path):
    async with serving(tmp_path) as engine:
        await (await engine.start(app.Sender, 1, id="victim")).result()
    damage(tmp_path, "record", 1, None)
    async with serving(tmp_path) as engine:
        with pytest.raises(Rejected, match="exists"):
            await engine.start(app.Sender, 2, id="victim")
        assert await health(engine) == (200, "damaged")


async def test_a_shared_step_whose_checkpoint_is_damaged_fails_rather_than_runs_again(place):
    async with serving(place) as engine:
        await (await engine.start(app.Payer, id="victim")).result()
        serial = (await engine.service.runtime.store.find_run("victim")).serial
    damage(place, "checkpoints", serial)
    async with serving(place) as engine:
        with pytest.raises(RunFailed, match="holds the result for this key, is damaged"):
            await (await engine.start(app.Payer)).result()


async def test_a_damaged_turn_stops_nothing(place, victim):
    damage(place, "turn", victim)
    async with serving(place) as engine:
        await all_can_be_listed(engine)
        assert await health(engine) == (200, "damaged")
        let_hours_pass(engine, 3)
        assert await engine.result("parent") == len(app.LARGE)


async def test_a_damaged_stored_message_is_reported_and_holds_up_no_other(place, victim):
    async with serving(place) as engine:
        store = engine.service.runtime.store
        await engine.service.runtime.core.commits.between(
            lambda: commit(store, stored_messages=[StoredMessage(0, 0, JUNK)])
        )
        engine.service.runtime.core.commits.check_queue()
        assert await (await engine.start(app.Sender, 1)).result() == "1"
        assert await store.stored_messages(10, 1000) == ([], False)
        assert await health(engine) == (200, "damaged")


@pytest.mark.parametrize("lost", ["Start", "Acquire", "Listen", "Finish"])
async def test_a_run_that_awaited_a_damaged_message_asks_again(place, lost, monkeypatch):
    damaged, posted, post = [], [], Commits.post

    def damage_the_first(self, message):
        if type(message).__name__ == lost and not damaged and getattr(message, "step", "ctx.lock") == "ctx.lock":
            damaged.append(message)
            self.batch.stored_messages.append(StoredMessage(0, 0, JUNK))
            self.after_commit.append(self.check_queue)
        else:
            posted.append(type(message).__name__)
            post(self, message)

    monkeypatch.setattr(Commits, "post", damage_the_first)
    async with serving(place) as engine:
        await engine.start(app.Parent, id="parent")
        await until(lambda: "Listen" in posted, 5)
        async for event in engine.subscribe("victim"):
            if [wait.name for wait in getattr(event, "waiting_for", None) or ()] == ["first"]:
                break
        assert damaged and (await engine.transaction(lambda txn: txn.tables.Counts.get("all")))["times"] == 1


async def test_a_value_that_cannot_be_read_is_left_out_of_the_events_of_all_runs(place, victim):
    """Records of format 1 have no checksum, so their values may be damaged while the records still decode."""
    async with serving(place) as engine:
        runtime = engine.service.runtime
        change = new_run(runtime.store, "garbled", status=Status.COMPLETED, result=b"\xff", ended=2**62)
        await runtime.core.commits.between(lambda: commit(runtime.store, change))
        await all_can_be_listed(engine)


async def test_a_session_whose_row_is_damaged_keeps_its_messages_and_the_server_starts(server):
    async with await Client.connect(server.port, "device", clean=False) as device:
        await device.subscribe("out/#")
    async with await Client.connect(server.port) as client:
        await client.publish("out/1", "queued")
    server.stop()
    damage(server.folder / "data", "session", 0)
    server.start()
    async with await Client.connect(server.port, "device", clean=False) as device:
        assert (await device.receive()).payload == b"queued"


@pytest.mark.parametrize("cost", [None, {"x" * 5000: 1.0}], ids=["small", "compressed"])
def test_no_changed_byte_of_a_record_goes_unnoticed(cost):
    stored, decode = checksums.encode(turn := Turn(1, Cause.START, 5, cost=cost)), checksums.decoder(Turn)
    assert decode(stored) == turn and len(stored) < 100
    for at, change in itertools.product(range(len(stored)), range(1, 256)):
        with pytest.raises(UNREADABLE):
            decode(stored[:at] + bytes([stored[at] ^ change]) + stored[at + 1 :])


async def test_a_fault_of_the_engine_with_one_timer_blocks_that_run_alone(place, victim, monkeypatch):
    def tick(driver, loaded, *more):
        assert loaded.run.id != "victim"
        return real(driver, loaded, *more)

    real = Driver.tick
    async with serving(place) as engine:
        with monkeypatch.context() as patch:
            patch.setattr(Driver, "tick", tick)
            let_hours_pass(engine, 3)
            assert await engine.result("sleeper") == "woke"
            assert (await reach(engine, "victim", "blocked")).error.type == "InternalError"
        await engine.resume("victim")
        assert await engine.result("parent") == len(app.LARGE)


async def test_retention_goes_on_past_a_run_that_it_cannot_delete(tmp_path, monkeypatch):
    async def remove(retention, id):
        assert id != "stubborn"
        await real(retention, id)

    real = Retention._remove
    monkeypatch.setattr(Retention, "_remove", remove)
    async with serving(tmp_path, retention="10ms") as engine:
        for id in ("stubborn", "first", "second"):
            await engine.start(app.Sender, id=id)
            while id != "stubborn" and await engine.service.runtime.store.find_run(id):
                await asyncio.sleep(0.005)
        assert (await engine.get("stubborn")).status == "completed"


async def test_health_fails_while_a_commit_is_stuck_and_once_the_commits_has_died(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "STUCK_SECONDS", 0)
    async with serving(tmp_path) as engine:
        commits, gate = engine.service.runtime.core.commits, asyncio.Event()
        commits.submit(Job(gate.wait))
        await until(lambda: not commits.idle and time.perf_counter() > commits.yield_at)
        assert await health(engine) == (503, "failing")
        gate.set()
        await until(lambda: engine.service.runtime.core.loop.outage is None)
        monkeypatch.undo()
        assert await health(engine) == (200, "ok")
        [task] = [task for task in asyncio.all_tasks() if task.get_name() == "mqttflow-commit-loop"]
        task.cancel()
        await asyncio.wait([task])
        assert await health(engine) == (503, "failing")
