"""Small records and batches for the stores' tests."""

from mqttflow.runtime.model.records import Cause, Checkpoint, Kind, Run, Turn
from mqttflow.runtime.store.batch import Batch, change_of

NOW = 1_800_000_000 * 10**6


def new_run(store, id, workflow="Flow", **fields):
    turn = Turn(1, Cause.START, NOW)
    return change_of(Run(store.next_serial(), id, workflow, b"nonce", (b"",), NOW, NOW, turn, **fields), new=True)


def changed(run, **fields):
    change = change_of(run)
    for name, value in fields.items():
        setattr(run, name, value)
    return change


def removed(run):
    change = change_of(run)
    change.removed = True
    return change


def checkpoint(step, invocation=1, **fields):
    return Checkpoint(step, invocation, Kind.STEP, 0, 0, b"hash", NOW, **fields)


async def commit(store, *changes, put=(), delete=(), tables=None, purges=(), stored_messages=()):
    batch = Batch()
    batch.changes, batch.tables, batch.purges, batch.stored_messages = (
        list(changes),
        tables or {},
        list(purges),
        list(stored_messages),
    )
    for row in put:
        batch.put(row)
    for row in delete:
        batch.delete(row)
    await store.commit(batch)
    return batch
