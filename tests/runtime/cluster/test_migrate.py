import lzma
import subprocess
from contextlib import ExitStack

import pytest

from mqttflow import Engine, SetupError
from mqttflow.runtime.cluster import migration
from mqttflow.runtime.model.reruns import EarlierHistory
from mqttflow.runtime.model.rows import ClockMark
from mqttflow.runtime.store.lmdb.store import LmdbStore
from tests.format import test_stored_runs as stored
from tests.runtime.store.records import commit
from tests.support.mosquitto import Mosquitto
from tests.support.mqtt import Client
from tests.support.polling import until
from tests.support.postgres import PASSWORD, sql
from tests.support.programs import require

from . import app
from .servers import is_balanced, node


@pytest.fixture
async def folder(tmp_path, nodes):
    """A stopped store with runs in every state of waiting."""
    engine = await Engine(app.WORKFLOWS, tmp_path).__aenter__()
    await (await engine.start(app.Family, 3, id="ended")).result()
    await engine.start(app.Large, id="large")
    await engine.start(app.Collect, 30, id="collecting")
    for n in range(29):
        await engine.signal("collecting", "item", n, key=str(n))
    await engine.start(app.Held, id="stepping")
    await engine.start(app.Sleep, 3600, id="sleeping")
    await until(lambda: len(engine.service.runtime.core.executor.in_flight) == 1)
    await engine._close(0)
    return tmp_path


def quietly(*_):
    pass


async def test_unfinished_runs_go_on_in_the_cluster(folder, nodes):
    command = [require("mqttflow"), "migrate", "--data", folder, "--store", nodes.url]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "runs: 8, unfinished: 4, records: 1" in done.stdout, done.stderr
    assert "Checking" in done.stderr
    assert PASSWORD not in done.stdout + done.stderr

    app.gate.set()
    engine = await nodes.add(2)
    await engine.signal("collecting", "item", "a duplicate", key="28")
    await engine.signal("collecting", "item", 29)
    await engine.signal("large", "item", 1)
    assert await engine.result("collecting") == list(range(30))
    assert await engine.result("large") == bytes(200_000) + b"1"
    assert await engine.result("stepping") >= 2
    assert await engine.result("ended") == [1, 2, 3]
    assert await (await engine.start(app.Count)).result() == 4


async def test_unfinished_runs_of_every_kind_finish_on_two_servers(tmp_path, database):
    packed = (stored.HERE / "format-1.mdb.xz").read_bytes()
    (tmp_path / "data.mdb").write_bytes(lzma.decompress(packed))
    await migration.migrate(tmp_path, database, quietly)
    with Mosquitto(tmp_path) as broker, ExitStack() as servers:
        async with await Client.connect(broker.port) as device, await Client.connect(broker.port) as client:
            await device.subscribe("out/#")
            for _ in range(2):
                server = node(tmp_path, database, broker, "--retention", "50000d", app="tests.format.app")
                server.env["PYTHONPATH"] = str(stored.HERE.parents[1])
                servers.callback(server.launch().kill)
            await until(lambda: is_balanced(database, 2))
            assert (await device.receive()).payload == b"from the outbox"
            await stored.finish_all(client)


async def test_a_timer_keeps_its_time_left_if_the_old_machines_date_was_ever_set(folder, nodes):
    store = LmdbStore(folder)
    [mark] = await store.rows(ClockMark)
    await commit(store, put=[ClockMark(mark.name, mark.at, mark.steady + 1800 * 10**6, True)])
    await store.close()
    await migration.migrate(folder, nodes.url, quietly)
    runtime = (await nodes.add()).service.runtime
    assert (await runtime.store.find_run("sleeping")).due - runtime.clock.steady() == pytest.approx(1800e6, abs=60e6)


async def test_a_bad_copy_is_found_and_keeps_nodes_out_until_it_is_repeated(folder, nodes, monkeypatch):
    monkeypatch.setattr(migration, "COMMIT_RECORDS", 5)
    monkeypatch.setattr(migration, "PAGE", 2)

    def damage(stage, done, total):
        if done == total:
            sql(nodes.url, "DELETE FROM signal_keys WHERE key = 'item/7'")

    with pytest.raises(SetupError, match="run collecting differs"):
        await migration.migrate(folder, nodes.url, damage)
    with pytest.raises(SetupError, match="has not finished"):
        await nodes.add()
    assert await migration.migrate(folder, nodes.url, quietly) == migration.Moved(8, 4, 1)


async def test_it_refuses_a_running_server_and_a_database_in_use(folder, nodes, tmp_path):
    with pytest.raises(SetupError, match="holds no mqttflow data"):
        await migration.migrate(tmp_path / "typo", nodes.url, quietly)
    async with Engine(app.WORKFLOWS, folder):
        with pytest.raises(SetupError, match="in use"):
            await migration.migrate(folder, nodes.url, quietly)
        app.gate.set()
    engine = await nodes.add()
    with pytest.raises(SetupError, match="a node is running"):
        await migration.migrate(folder, nodes.url, quietly)
    await engine.start(app.Count, id="precious")
    await nodes.stop(engine)
    with pytest.raises(SetupError, match="already"):
        await migration.migrate(folder, nodes.url, quietly)
    assert sql(nodes.url, "SELECT id FROM runs") == [("precious",)]


async def test_a_folder_that_has_moved_is_not_served_again(folder, nodes):
    await migration.migrate(folder, nodes.url, quietly)
    with pytest.raises(SetupError, match="has moved to PostgreSQL"):
        LmdbStore(folder)
    (folder / "migrated").unlink()
    async with Engine(app.WORKFLOWS, folder) as engine:
        app.gate.set()
        assert await engine.result("ended") == [1, 2, 3]


async def test_a_history_from_before_a_rerun_passes_verify_and_is_copied(tmp_path, nodes):
    async with Engine(app.WORKFLOWS, tmp_path) as engine:
        await engine.start(app.Large, id="large")
        await engine.signal("large", "item", 1)
        await engine.result("large")
        await engine.rerun("large", None)
        await engine.result("large")
    for command in (["verify"], ["migrate", "--store", nodes.url]):
        done = subprocess.run([require("mqttflow"), *command, "--data", tmp_path], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    store = (await nodes.add(1)).service.runtime.store
    [earlier] = await store.rows(EarlierHistory, "large")
    assert len((await store.history(earlier.old.serial)).journal) == earlier.old.entries
    assert len(await store.value(earlier.old.result)) > 200_000
