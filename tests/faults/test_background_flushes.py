"""Flushes that run beside later commits, and the reads that they overtake."""

import asyncio
import errno
import random
import shutil
import threading
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from mqttflow import StoreError
from mqttflow.runtime import running_loop
from mqttflow.runtime.store.lmdb import committer, log
from mqttflow.runtime.store.lmdb.recovery import LogReader
from mqttflow.runtime.store.lmdb.store import LmdbStore
from tests.runtime.store.records import commit
from tests.support.inline_committer import InlineCommitter
from tests.support.polling import until

from .numbered_commits import commit_next, commits_in, table_after, whole_commits
from .small_logs import contents, copy_of, pair_in, small_log, store, write_pair  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def held_flushes(monkeypatch):
    """A flush on a thread writes nothing until `may_end` is set, and then raises `error` if there is one."""
    held, apply = SimpleNamespace(began=threading.Event(), may_end=threading.Event(), error=None), committer.apply

    def apply_later(*arguments):
        held.began.set()
        assert held.may_end.wait(30)
        if held.error:
            raise held.error
        apply(*arguments)

    monkeypatch.setattr(committer, "apply", apply_later)
    yield held
    held.may_end.set()


FLUSHING, FULL = 11, 16  # After so many commits, a background flush has begun, and then the log is full.


async def commit_up_to(store, count):
    for _ in range(count - await whole_commits(store)):
        await commit_next(store)


async def seen_by_all(store, name):
    seen = {await whole_commits(store), await commits_in(copy_of(store.folder, name), readonly=True)}
    assert len(seen) == 1
    return seen.pop()


async def test_commits_go_on_during_a_flush_until_the_log_is_full(store, held_flushes):
    flushed = store.env.info()["last_txnid"]
    await commit_up_to(store, FLUSHING)
    assert await asyncio.to_thread(held_flushes.began.wait, 10)
    await commit_up_to(store, FULL)
    waiting = asyncio.create_task(commit_next(store))
    assert not (await asyncio.wait([waiting], timeout=0.1))[0]
    assert await seen_by_all(store, "full") == FULL
    held_flushes.may_end.set()
    await waiting
    assert store.env.info()["last_txnid"] == flushed + 1
    assert await seen_by_all(store, "later") == FULL + 1


@pytest.mark.parametrize(("sync_seconds", "trusted"), [(0.001, [0, 0, 1, 1]), (0.2, [0, 0, 0, 0])])
async def test_an_append_beside_a_flush_stays_on_the_loop_only_if_the_last_flushes_have_synced_quickly(
    store, held_flushes, monkeypatch, sync_seconds, trusted
):
    its, on_the_loop, sync = store._committer, [], log.sync
    transact = its._transact
    monkeypatch.setattr(its, "_transact", lambda *arguments: (transact(*arguments), sync_seconds)[1])
    monkeypatch.setattr(its, "_appends", Mock(is_quick=True, time=lambda write, data: write(data)))
    monkeypatch.setattr(log, "sync", lambda file: (on_the_loop.append(running_loop() is not None), sync(file)))
    for is_trusted in trusted:
        held_flushes.may_end.clear()
        on_the_loop.clear()
        while len(its._overlays) == 1:
            await commit(store, tables={"T": {"a": b""}})
        assert all(on_the_loop[:-1]) and on_the_loop[-1] == is_trusted
        held_flushes.may_end.set()
        await its._await_background()


async def test_only_the_first_commit_starts_threads(store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", Mock(side_effect=RuntimeError("can't start new thread")))
        await commit_up_to(store, 3 * FULL)
    assert await whole_commits(store) == 3 * FULL


async def test_a_log_that_is_deleted_is_replaced_once_it_is_full(store, caplog):
    (store.folder / "data.wal").unlink()
    await commit_up_to(store, FULL + 2)
    assert "was deleted while in use" in caplog.text
    assert await seen_by_all(store, "copy") == FULL + 2


async def write_large_pair(store, n):
    """It joins a flush, and leaves `a` alone."""
    await commit(store, tables={"Pair": {"b": b"%d" % n + b" " * 20_000, "c": b"%d" % n}})


async def test_a_read_just_after_a_batch_has_joined_a_flush_sees_all_of_it(store, monkeypatch):
    await write_pair(store, 1)
    seen, transact = [], store._committer._transact
    monkeypatch.setattr(store._committer, "_transact", lambda *args: (transact(*args), seen.append(pair_in(store))))
    await write_large_pair(store, 2)
    assert seen == [[1, 2, 2]]


async def test_a_read_that_two_flushes_overtake_sees_all_of_them(store, monkeypatch):
    await write_pair(store, 1)
    env, waits, may_begin = store.env, threading.Event(), threading.Event()

    def begin(**options):
        if not waits.is_set():
            waits.set()
            may_begin.wait(30)
        return env.begin(**options)

    monkeypatch.setattr(store._committer, "_env", Mock(wraps=env, begin=begin))
    reading = asyncio.create_task(asyncio.to_thread(pair_in, store))
    await asyncio.to_thread(waits.wait)
    for n in (2, 3):
        await write_large_pair(store, n)
    may_begin.set()
    assert await reading == [1, 3, 3]


async def test_a_background_flush_that_fails_loses_nothing_and_frees_none_of_the_log(store, held_flushes, caplog):
    held_flushes.error = OSError(errno.ENOSPC, "No space left")
    held_flushes.may_end.set()
    await commit_up_to(store, FULL)
    with pytest.raises(StoreError, match="No space left"):
        await commit_next(store)
    assert caplog.text.count("the newest commits stay in") == 1
    assert await seen_by_all(store, "full") == FULL
    held_flushes.error = None
    await commit_up_to(store, FULL + 2)
    assert await seen_by_all(store, "mended") == FULL + 2


async def test_a_background_flush_that_ends_the_store_says_so_before_any_commit(store, held_flushes):
    held_flushes.error = MemoryError()
    await commit_up_to(store, FLUSHING)
    held_flushes.may_end.set()
    await until(lambda: store.trouble)
    assert "restart mqttflow" in store.trouble
    await store.close()
    held_flushes.error = None
    assert await commits_in(store.folder) == FLUSHING


async def test_a_stop_during_a_background_flush_leaves_everything_in_lmdb(store, held_flushes):
    await commit_up_to(store, FULL)
    asyncio.get_running_loop().call_later(0.05, held_flushes.may_end.set)
    await store.close()
    assert list(contents(store.folder)) == ["data.mdb"] and await commits_in(store.folder) == FULL


async def test_a_reader_that_a_background_flush_overtakes_sees_the_commits_that_came_after_its_start(
    store, held_flushes, monkeypatch
):
    await commit_up_to(store, FULL)
    read = log.Log.read

    def read_after_the_flush(self):
        held_flushes.may_end.set()
        store._committer._background[0].result()
        return read(self)

    monkeypatch.setattr(log.Log, "read", read_after_the_flush)
    with closing(LogReader(store.env, store._committer._dbs)) as reader, reader.view() as view:
        assert [record for _, record in view.scan("tables")] == [record for _, record in table_after(FULL)]


@pytest.mark.parametrize("seed", range(3))
async def test_a_kill_after_any_commit_of_many_laps_loses_nothing(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(LmdbStore, "committer_class", InlineCommitter)
    store, rng = LmdbStore(tmp_path / "data"), random.Random(seed)
    for n in range(1, 100):
        await commit_next(store)
        if rng.random() < seed / 8:
            await store._committer._await_background()
        copy = copy_of(store.folder)
        assert await commits_in(copy, readonly=True) == n
        shutil.rmtree(copy)
    await store.close()
