"""A store with a log of a few blocks, and ways to look at it."""

import shutil
from pathlib import Path

import pytest

from mqttflow.runtime.store.lmdb import log
from mqttflow.runtime.store.lmdb.store import LmdbStore
from tests.runtime.store.records import commit

from .numbered_commits import SMALL_LOG_BYTES, commit_next


@pytest.fixture(autouse=True)
def small_log(monkeypatch):
    monkeypatch.setattr(log, "LOG_BYTES", SMALL_LOG_BYTES)


@pytest.fixture
async def store(tmp_path):
    """Its first commit is in LMDB, and the next four are in blocks 1, 2 to 4, 5 and 6 of the log. A receipt follows."""
    store = LmdbStore(tmp_path / "data")
    for _ in range(5):
        await commit_next(store)
    yield store
    await store.close()


def copy_of(folder, name="copy"):
    """What `kill -9` would leave now."""
    return Path(shutil.copytree(folder, folder.with_name(name)))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("data.*")}


def pair_in(store):
    return [int(record) for _, record in store.tables.scan("Pair", "", None, None)]


async def write_pair(store, n):
    """The spaces make some batches too large for the log."""
    await commit(store, tables={"Pair": {"a": b"%d" % n, "b": b"%d" % n + b" " * (20_000 if n % 23 == 0 else 0)}})
