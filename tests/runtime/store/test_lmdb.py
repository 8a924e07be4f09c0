import asyncio
import stat
import threading

import lmdb
import pytest

from mqttflow.runtime.errors import SetupError, StoreError
from mqttflow.runtime.store.lmdb.layout import FORMAT_KEY, INDEXED_KEY
from mqttflow.runtime.store.lmdb.store import LmdbStore

from .records import commit, new_run


def write(folder, key, value):
    with lmdb.open(str(folder), max_dbs=16, lib_version=0) as env, env.begin(write=True) as txn:
        txn.put(key, value)


async def test_a_folder_has_one_owner_at_a_time(tmp_path, opened):
    first = await opened(tmp_path)
    await commit(first, new_run(first, "r"))
    with pytest.raises(SetupError, match="in use by another"):
        LmdbStore(tmp_path)
    await first.close()
    assert await (await opened(tmp_path)).find_run("r")


@pytest.mark.parametrize(("kind", "size"), [("_appends", 1), ("_flushes", 2**20)], ids=["logged", "flushed"])
async def test_a_commit_on_the_thread_is_not_read_before_it_has_returned(tmp_path, opened, monkeypatch, kind, size):
    store, on_disk, may_return = await opened(tmp_path), threading.Event(), threading.Event()
    await commit(store, tables={"T": {"a": b"first"}})
    await commit(store, tables={"T": {"a": b"old", "b": b"old"}})

    def write_and_wait(write, *arguments):
        write(*arguments)
        on_disk.set()
        may_return.wait()

    monkeypatch.setattr(getattr(store._committer, kind), "time", write_and_wait)
    committing = asyncio.create_task(commit(store, new_run(store, "r"), tables={"T": {"a": bytes(size), "b": None}}))
    try:
        await asyncio.to_thread(on_disk.wait)
        assert (await store.find_run("r"), await store.counts()) == (None, {})
        whole = [("a", b"old"), ("b", b"old")], [("a", bytes(size))]
        assert await asyncio.to_thread(store.tables.scan, "T", "", None, None) in whole
    finally:
        may_return.set()
    await committing
    assert await store.find_run("r")


async def test_indexes_that_do_not_say_how_far_they_reach_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("mqttflow.runtime.store.lmdb.index.YOUNG_SERIALS", 0)
    store = LmdbStore(tmp_path)
    await commit(store, new_run(store, "r"))
    await store.close()
    write(tmp_path, INDEXED_KEY, b"")
    with pytest.raises(SetupError, match="indexes are damaged"):
        LmdbStore(tmp_path)


async def test_a_newer_format_is_refused(tmp_path):
    await LmdbStore(tmp_path).close()
    write(tmp_path, FORMAT_KEY, b"99")
    with pytest.raises(SetupError, match="format 99"):
        LmdbStore(tmp_path)


def test_another_programs_data_is_refused(tmp_path):
    write(tmp_path, b"theirs", b"1")
    with pytest.raises(SetupError, match="another program"):
        LmdbStore(tmp_path)


async def test_the_files_are_private(tmp_path, opened):
    await opened(folder := tmp_path / "data")
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (folder, *folder.iterdir())} == {0}


async def test_a_read_that_outlasts_the_store_gets_the_error_of_an_outage(tmp_path):
    store = LmdbStore(tmp_path / "data")
    await store.close()
    with pytest.raises(StoreError, match="the store is closed"):
        await store.find_run("r")
