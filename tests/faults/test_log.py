"""The write-ahead log: who sees its batches, and what happens when it is damaged, lost or cannot be written."""

import asyncio
import errno
import os
import shutil
import subprocess
import sys
import threading
from unittest.mock import Mock

import pytest

from mqttflow import StoreError
from mqttflow.runtime.errors import SetupError
from mqttflow.runtime.store.lmdb import committer, log
from mqttflow.runtime.store.lmdb.checking import verify
from mqttflow.runtime.store.lmdb.store import LmdbStore
from mqttflow.runtime.store.lmdb.upkeep import backup, compact
from tests.runtime.store.records import commit
from tests.support.polling import until
from tests.support.programs import require

from .numbered_commits import SMALL_LOG_BYTES, commit_next, commits_in, kill, whole_commits
from .small_logs import contents, copy_of, pair_in, small_log, store, write_pair  # noqa: F401

# ruff: noqa: F811

BLOCK = log.BLOCK_BYTES


@pytest.fixture
async def killed(store):
    await kill(store)
    return store.folder


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


async def test_a_clean_stop_leaves_everything_in_lmdb_and_no_log(store):
    await store.close()
    assert list(contents(store.folder)) == ["data.mdb"]
    assert await commits_in(store.folder) == 5


async def test_every_reader_of_a_killed_folder_sees_the_log(killed, tmp_path):
    before = contents(killed)
    assert await commits_in(killed, readonly=True) == verify(killed).runs == 5
    backup(killed, tmp_path / "backup")
    assert await commits_in(tmp_path / "backup") == 5
    assert contents(killed) == before
    compact(killed)
    assert list(contents(killed)) == ["data.mdb"]
    assert await commits_in(killed) == 5


async def test_a_batch_reaches_lmdb_after_a_while_without_another_commit(store, monkeypatch):
    monkeypatch.setattr(committer, "FLUSH_SECONDS", 0)
    await store.close()
    store = LmdbStore(store.folder)
    await commit_next(store)
    flushed = store.env.info()["last_txnid"]
    await commit_next(store)
    await until(lambda: store.env.info()["last_txnid"] > flushed)
    await kill(store)
    (store.folder / "data.wal").unlink()
    backup(store.folder, salvaged := store.folder.with_name("salvaged"), salvage=True)
    assert await commits_in(salvaged) == 7


async def test_scans_that_keep_passing_deleted_keys_bring_the_flush_forward(store, monkeypatch):
    monkeypatch.setattr(committer, "SCANNED_ENTRIES", 1000)
    await commit(store, tables={"Gone": dict.fromkeys(map(str, range(100)))})
    flushed = store.env.info()["last_txnid"]
    for _ in range(11):
        assert store.tables.scan("Gone", "", None, 1) == []
    await commit_next(store)
    assert store.env.info()["last_txnid"] == flushed + 1


async def from_another_folder(folder):
    other = LmdbStore(folder.with_name("other"))
    for _ in range(5):
        await commit_next(other)
    await kill(other)
    shutil.copy(other.folder / "data.wal", folder)


async def from_a_copy_that_was_served(folder):
    other = LmdbStore(copy_of(folder))
    for _ in range(2):
        await commit_next(other)
    await kill(other)
    shutil.copy(other.folder / "data.wal", folder)


@pytest.mark.parametrize(
    ("damage", "message", "left"),
    [
        (lambda folder: (folder / "data.wal").unlink(), "is missing, and data.mdb alone lacks", 1),
        (lambda folder: os.truncate(folder / "data.wal", 5 * BLOCK), "is cut short", 3),
        (lambda folder: (folder / "data.wal").write_bytes(bytes(SMALL_LOG_BYTES)), "or is ruined", 1),
        (lambda folder: flip(folder / "data.wal", 3 * BLOCK), "is damaged", 2),
        *[(lambda folder, n=n: flip(folder / "data.wal", 5 * BLOCK + n), "is damaged", 3) for n in (0, 11, 12, 15, 99)],
        *[(lambda folder, n=n: flip(folder / "data.wal", 6 * BLOCK + n), "is damaged", 4) for n in (11, 600)],
        (from_another_folder, "does not belong to this data.mdb", 1),
        (from_a_copy_that_was_served, "does not belong to this data.mdb", 1),
    ],
)
async def test_a_log_that_lacks_commits_is_refused_and_can_be_salvaged(killed, tmp_path, damage, message, left):
    if asyncio.iscoroutine(damaging := damage(killed)):
        await damaging
    before = contents(killed)
    for use in (LmdbStore, verify, compact, lambda folder: backup(folder, tmp_path / "backup")):
        with pytest.raises(SetupError, match=f"data.wal .*{message}.*--salvage"):
            use(killed)
    backup(killed, tmp_path / "backup", salvage=True)
    assert contents(killed) == before
    assert await commits_in(tmp_path / "backup") == left


@pytest.mark.parametrize("later_commits", [3, 30])
@pytest.mark.parametrize(("older", "message"), [("data.wal", "is an older copy"), ("data.mdb", "newer than data.mdb")])
async def test_files_from_different_moments_are_refused(store, older, message, later_commits):
    earlier = copy_of(store.folder)
    for _ in range(later_commits):
        await commit_next(store)
    await store._committer.flush()
    await commit_next(store)
    await kill(store)
    shutil.copy(earlier / older, store.folder)
    with pytest.raises(SetupError, match=message):
        LmdbStore(store.folder)


async def test_a_torn_last_record_is_dropped_with_a_warning(killed, caplog):
    flip(killed / "data.wal", 6 * BLOCK + 600)
    flip(killed / "data.wal", 7 * BLOCK)  # A record that was never synced has no receipt.
    assert await commits_in(killed) == 4
    assert "ends in an incomplete commit" in caplog.text


def test_the_commands_name_a_missing_log_and_the_way_out(killed, tmp_path):
    def mqttflow(*words):
        return subprocess.run([require("mqttflow"), *words, "--data", killed], capture_output=True, text=True)

    (killed / "data.wal").unlink()
    refused, salvaged = mqttflow("verify"), mqttflow("backup", "--salvage", tmp_path / "backup")
    assert refused.returncode == 1 and "data.wal is missing" in refused.stderr
    assert salvaged.returncode == 0 and "commits are lost" in salvaged.stderr


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize("fault", [(log, "sync", failing(errno.EIO)), (os, "pwrite", failing(errno.ENOSPC))])
async def test_a_batch_that_fails_leaves_no_trace_in_memory_or_in_the_files(store, monkeypatch, fault):
    with monkeypatch.context() as patch, pytest.raises(StoreError, match=r"Input/output error|No space left"):
        patch.setattr(*fault)
        await commit_next(store)
    assert await whole_commits(store) == await commits_in(copy_of(store.folder)) == 5
    await commit_next(store)
    assert await whole_commits(store) == await commits_in(copy_of(store.folder, "later")) == 6


async def test_a_disk_with_no_room_for_a_log_commits_to_lmdb_alone_until_it_has(killed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", failing(errno.ENOSPC))
        store = LmdbStore(killed)
        for _ in range(2):
            await commit_next(store)
        assert list(contents(killed)) == ["data.mdb"]
        assert await whole_commits(store) == await commits_in(copy_of(killed)) == 7
    for _ in range(2):
        await commit_next(store)
    await kill(store)
    assert "data.wal" in contents(killed) and await commits_in(killed) == 9


async def test_a_log_that_is_deleted_under_the_server_is_replaced_at_the_next_flush(store, caplog):
    (store.folder / "data.wal").unlink()
    await store._committer.flush()
    assert "was deleted while in use" in caplog.text
    assert await commits_in(copy_of(store.folder)) == 5
    for _ in range(2):
        await commit_next(store)
    await kill(store)
    assert await commits_in(store.folder) == 7


async def test_a_folder_whose_parent_cannot_be_read_takes_commits(tmp_path, monkeypatch):
    def open_unless_parent(path, *arguments, open=os.open, **options):
        return failing(errno.EACCES)() if path == tmp_path.resolve() else open(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", open_unless_parent)
        store = LmdbStore(tmp_path / "data")
        await commit_next(store)
        await store.close()
    assert await commits_in(store.folder) == 1


async def test_the_event_loop_goes_on_while_a_flush_waits_for_the_disk_to_read_its_pages(store, monkeypatch):
    reading, may_go_on, waits, apply = threading.Event(), threading.Event(), [], committer.apply

    def apply_slowly(*arguments):
        reading.set()
        waits.append(may_go_on.wait(10))
        apply(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(committer, "apply", apply_slowly)
        flushing = asyncio.create_task(store._committer.flush())
        await asyncio.to_thread(reading.wait)
        assert await whole_commits(store) == 5
        may_go_on.set()
        await flushing
    assert waits == [True, True]


async def test_a_flush_that_ends_the_store_says_so_before_any_commit(store, monkeypatch):
    """Otherwise the commit loop would blame each message for the reads that fail from then on, and drop it."""
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(committer, "apply", Mock(side_effect=MemoryError))
        await store._committer.flush()
    assert "restart mqttflow" in store.trouble


async def test_a_killed_folder_opens_on_a_failing_disk_and_commits_once_that_is_mended(killed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", failing(errno.EIO))
        store = LmdbStore(killed)
        with pytest.raises(StoreError, match="Input/output error"):
            await commit_next(store)
        assert await whole_commits(store) == await commits_in(copy_of(killed)) == 5
    await commit_next(store)
    await kill(store)
    assert await commits_in(killed) == 6


async def test_after_a_cancelled_commit_the_store_takes_no_other_and_keeps_its_log(store):
    committing = asyncio.create_task(commit_next(store))
    await asyncio.sleep(0)
    committing.cancel()
    await asyncio.wait([committing])
    with pytest.raises(StoreError, match="was interrupted; restart"):
        await commit_next(store)
    await store.close()
    assert await commits_in(store.folder) in (5, 6)


READER = """
import sys
from mqttflow.runtime.store.lmdb.store import LmdbStore

store = LmdbStore(sys.argv[1], readonly=True)
for _ in sys.stdin:
    print(*(int(record) for _, record in store.tables.scan("Pair", "", None, None)), flush=True)
"""


async def test_other_processes_and_threads_see_each_acknowledged_batch_whole_and_no_unsynced_one(store, monkeypatch):
    command, pipe = [sys.executable, "-c", READER, store.folder], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as reader:

        def other_process():
            print(file=reader.stdin, flush=True)
            return list(map(int, reader.stdout.readline().split()))

        await write_pair(store, 1)
        during, sync = [], log.sync
        with monkeypatch.context() as patch:
            patch.setattr(log, "sync", lambda file: (during.append((other_process(), pair_in(store))), sync(file)))
            await write_pair(store, 2)
        assert during == [([1, 1], [1, 1])] and other_process() == [2, 2]

        acknowledged, done = 2, threading.Event()

        def keep_reading(read):
            while not done.wait(0.0001):
                at_least = acknowledged
                a, b = read()
                assert at_least <= a == b <= acknowledged + 1

        reads = other_process, lambda: pair_in(store)
        readers = [asyncio.create_task(asyncio.to_thread(keep_reading, read)) for read in reads]
        try:
            for n in range(3, 400):
                await write_pair(store, n)
                acknowledged = n
        finally:
            done.set()
            await asyncio.gather(*readers)
