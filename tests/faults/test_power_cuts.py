"""The power fails at every moment of a store's life, and no acknowledged commit is lost or half applied."""

import random
import shutil
from collections import Counter

import pytest

from mqttflow.runtime.errors import SetupError
from mqttflow.runtime.store.lmdb.checking import verify

from . import numbered_commits
from .numbered_commits import commits_in
from .power_cuts import FOLDER, Disk, interleaved, record

SHARES = (0, 0.5, 0.9, 1)


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return record(numbered_commits.__name__, tmp_path_factory.mktemp("recorded") / "data", 35)


def restore(folder, files):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


async def survive(events, folder, files=None, acknowledged=0, seed=1):
    """Yields the files that each cut has left, once they have passed, and how many commits they hold."""
    disk, rng, before = Disk(files or {}), random.Random(seed), None
    disk.acknowledged = acknowledged
    for _ in disk.moments(events):
        for share in SHARES:
            if (left := disk.after_a_cut(rng, share)) == before and "data.mdb" in left and share:
                continue
            restore(folder, before := left)
            if "data.mdb" in left:
                assert verify(folder).problems == []
            count = await commits_in(folder)
            assert count >= disk.acknowledged, "an acknowledged commit is lost"
            assert count <= disk.acknowledged + 1
            yield left, count


async def test_no_cut_loses_a_commit_nor_does_a_second_cut_while_the_store_recovers(events, tmp_path, caplog):
    kinds = Counter((event.kind, event.name) for event in events)
    assert (
        kinds["sync", "data.wal"] > 30
        and kinds["synchronous write", "data.mdb"] > 8
        and kinds["create", "data.wal"] == 3
    )
    torn = []
    async for left, count in survive(events, tmp_path / "cut"):
        if "incomplete commit" in caplog.text:
            torn.append((left, count))
        caplog.clear()
    assert len(torn) > 5
    left, count = torn[len(torn) // 2]
    recovery = record(numbered_commits.__name__, restore(tmp_path / "again", left), 2)
    counts = {held async for _, held in survive(recovery, tmp_path / "cut", left, count)}
    assert counts == set(range(count, count + 10))


async def test_no_cut_loses_a_commit_while_a_flush_and_later_commits_are_written_together(events, tmp_path):
    both_at_risk = 0
    for seed in range(3):
        mixed, disk = interleaved(events, "data.mdb", random.Random(seed)), Disk({})
        for _ in disk.moments(mixed):
            unsynced = {name: len(file.unsynced) for name, file in disk.files.items()}
            both_at_risk += unsynced.get("data.mdb", 0) > 0 and unsynced.get("data.wal", 0) > 1  # One is a receipt.
        assert max([count async for _, count in survive(mixed, tmp_path / "cut", seed=seed)]) == disk.acknowledged
    assert both_at_risk > 5


def without(events, kind, name, which):
    """The same events, as a store that omits some syncs would make them."""
    places = [n for n, event in enumerate(events) if (event.kind, event.name) == (kind, name)][which]
    return [event for n, event in enumerate(events) if n not in places]


def without_the_sync_of_a_recovered_log(events):
    """It is the first log's last."""
    logs = [n for n, event in enumerate(events) if (event.kind, event.name) == ("create", "data.wal")]
    last = max(n for n in range(logs[1]) if (events[n].kind, events[n].name) == ("sync", "data.wal"))
    return events[:last] + events[last + 1 :]


OMISSIONS = {
    "nothing": lambda events: events,
    "one sync of the log": lambda events: without(events, "sync", "data.wal", slice(3, 4)),
    "the sync of a recovered log": without_the_sync_of_a_recovered_log,
    "the sync of the log's name": lambda events: without(events, "sync", FOLDER, slice(1, None)),
    "the sync of LMDB's pages": lambda events: without(events, "sync", "data.mdb", slice(1)),
    "the sync of LMDB's meta page": lambda events: [
        event._replace(kind="write") if event[:2] == ("synchronous write", "data.mdb") else event for event in events
    ],
}


@pytest.mark.parametrize("omission", OMISSIONS)
async def test_the_simulation_notices_a_missing_sync(events, tmp_path, omission):
    disk, rng, lost = Disk({}), random.Random(1), False
    for _ in disk.moments(OMISSIONS[omission](events)):
        try:
            lost = await commits_in(restore(tmp_path / "cut", disk.after_a_cut(rng, 0))) < disk.acknowledged
        except SetupError:
            lost = True
        if lost:
            break
    assert lost == (omission != "nothing")
