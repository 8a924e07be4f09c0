"""How records lie in LMDB. Numbers in keys are 8 bytes, big-endian; values are MessagePack.

| Database | Key | Value |
|---|---|---|
| runs | serial, then one of the parts below | the record |
| ids | run id | serial |
| listed | status, NUL, workflow | serials, as sorted duplicates |
| timers | clock, time, serial | run id |
| ended | workflow, NUL, time, serial | run id |
| shared | hash of a step's key, serial | the checkpoint's key in `runs` |
| blobs | hash; and hash, serial for each user | zstd; and nothing |
| rows | table, NUL, identity | the row |
| tables | table, NUL, id | the application's record, as CBOR |

Each place that a commit touches costs a page write, so all of a run lies together, with its head next
to the end of its journal.
"""

from __future__ import annotations

import struct
from typing import Any

import lmdb
from blake3 import blake3

from .records import Row, Run, Status

FORMAT_KEY = b"mqttflow.format"
FORMAT_VERSION = 1

BLOB_USE, SHARED_USE, SIGNAL_KEY, TURN, CHECKPOINT, ENTRY, HEAD = (bytes([tag]) for tag in b"bcdefgh")
STEADY, WALL = b"s", b"w"

number = struct.Struct(">Q").pack


class Databases:
    def __init__(self, env: lmdb.Environment, txn: lmdb.Transaction | None = None) -> None:
        def named(name: bytes, duplicates: bool = False) -> Any:
            return env.open_db(name, txn, dupsort=duplicates, dupfixed=duplicates, create=txn is not None)

        self.runs = named(b"runs")
        self.ids = named(b"ids")
        self.listed = named(b"listed", duplicates=True)
        self.timers = named(b"timers")
        self.ended = named(b"ended")
        self.shared = named(b"shared")
        self.blobs = named(b"blobs")
        self.rows = named(b"rows")
        self.tables = named(b"tables")


def digest(text: str) -> bytes:
    return blake3(text.encode()).digest()


def named(group: str, name: str = "") -> bytes:
    return f"{group}\0{name}".encode()


def checkpoint_key(serial: bytes, step: str, invocation: int) -> bytes:
    return b"%b%b%b\0%b" % (serial, CHECKPOINT, step.encode(), number(invocation))


def listed_key(status: Status, run: Run) -> bytes:
    return named(status, run.workflow)


def row_key(table: type[Row], identity: tuple[Any, ...]) -> bytes:
    """Text is hashed, because a key holds 511 bytes and a topic far more."""
    parts = [number(p) if isinstance(p, int) else digest(p) if isinstance(p, str) else p for p in identity]
    return b"".join([named(table.TABLE), *parts])
