"""The write-ahead log: a circular file of fixed size, with one numbered and checksummed record for each batch.

A record begins on a block of its own, so writing it never touches a block that holds an acknowledged one. Only one
record is ever unsynced. Once it is synced, a receipt follows it: an empty record with the same number, which the next
batch writes over. So a bad record is damage if its receipt or a later record exists, and a torn write otherwise.

The owner holds a lock on each byte whose offset is the number of a batch that it has not yet synced. That tells other
processes where to stop reading, and they can test it without holding up the owner.
"""

from __future__ import annotations

import fcntl
import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path
from struct import Struct
from typing import Self

from zlib_ng.zlib_ng import crc32

from ...model.records import Record
from .folder import sync_folder

LOG_BYTES = 4 * 2**20
BLOCK_BYTES = 4096

_CHECKSUM, _HEADER = Struct(">I"), Struct(">QI")  # The header has the batch's number and the length of its data.
_DATA_AT = _CHECKSUM.size + _HEADER.size

if sys.platform == "darwin":

    def sync(descriptor: int) -> None:
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)

else:
    sync = os.fdatasync


class Position(Record):
    """How far a log has come. LMDB stores the position up to which it holds the batches itself."""

    salt: int  # Each checksum starts from it, so the records of any other log are invalid.
    size: int
    offset: int = 0  # Of the next record.
    number: int = 0  # Of the last batch.
    logged: int = 0  # The number of the last batch that got a record. A large one goes straight to LMDB.

    @property
    def record_bytes(self) -> int:
        """The most that one record takes."""
        return self.size // 8

    @property
    def lap_bytes(self) -> int:
        """A record that ends here or later is followed by one at the start of the file."""
        return self.size - self.record_bytes


class Log:
    def __init__(self, descriptor: int, position: Position) -> None:
        self.descriptor = descriptor
        self.position = position
        self.written = 0  # The bytes of all records so far.
        self.flushed = 0  # How many of those LMDB holds durably. Only they may be written over.

    @classmethod
    def create(cls, path: Path) -> Self:
        """Every block is written now, so that a later sync has no metadata to write. The first record is empty."""
        path.unlink(missing_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        log = cls(descriptor, Position(secrets.randbits(32), LOG_BYTES))
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX)
            for offset in range(0, LOG_BYTES, BLOCK_BYTES):  # Linux caches, and writes back, in the sizes written here.
                log._write(bytes(BLOCK_BYTES), offset)
            log.append(b"")
            sync_folder(path.parent)
        except BaseException:
            log.close()
            path.unlink()
            raise
        return log

    def close(self) -> None:
        os.close(self.descriptor)

    def has_room(self, data: bytes) -> bool:
        """For its record, and the receipt behind that."""
        at, unflushed = self.position, self.written - self.flushed
        return _DATA_AT + len(data) <= min(at.record_bytes, at.lap_bytes - unflushed - BLOCK_BYTES)

    def is_half_full(self) -> bool:
        return self.written - self.flushed >= self.position.size // 2

    def append(self, data: bytes) -> None:
        """Write and sync the next batch. After an `OSError`, the next one takes its number and its place."""
        at = self.position
        try:
            self._write(self._record(at.number + 1, data), at.offset)
            sync(self.descriptor)
            fcntl.lockf(self.descriptor, fcntl.LOCK_UN, at.number + 2)
        except OSError:
            with suppress(OSError):  # The record may be whole in spite of the error, and a restart would replay it.
                self._write(bytes(BLOCK_BYTES), at.offset)
                sync(self.descriptor)
            raise
        self._advance(data)
        with suppress(OSError):  # The receipt needs no sync, and the batch counts without it.
            self._write(self._record(at.number, b""), at.offset)

    def is_deleted(self) -> bool:
        return not os.fstat(self.descriptor).st_nlink

    def is_being_written(self) -> bool:
        """Whether another process owns the log, and has not yet synced the next batch."""
        os.lseek(self.descriptor, self.position.number + 1, os.SEEK_SET)
        try:
            os.lockf(self.descriptor, os.F_TEST, 1)
        except (BlockingIOError, PermissionError):
            return True
        return False

    def read(self) -> bytes | None:
        """The data of the next batch, if its record is whole."""
        number, data = self._record_at(self.position.offset)
        if data is None or number != self.position.number + 1:
            return None
        self._advance(data)
        return data

    def is_torn(self) -> bool:
        """For when `read` finds nothing: whether the next batch's record was begun."""
        return self._record_at(self.position.offset)[0] == self.position.number + 1

    def highest_number(self) -> int:
        """Of any whole record, wherever it lies."""
        records = map(self._record_at, range(0, self.position.size, BLOCK_BYTES))
        return max((number for number, data in records if data is not None), default=0)

    def _record(self, number: int, data: bytes) -> bytes:
        header = _HEADER.pack(number, len(data))
        checksum = _CHECKSUM.pack(crc32(data, crc32(header, self.position.salt)))
        return b"".join((checksum, header, data, bytes(-(_DATA_AT + len(data)) % BLOCK_BYTES)))

    def _record_at(self, offset: int) -> tuple[int, bytes | None]:
        start = os.pread(self.descriptor, _DATA_AT, offset).ljust(_DATA_AT, b"\0")
        header = start[_CHECKSUM.size :]
        number, length = _HEADER.unpack(header)
        if length > self.position.record_bytes:
            return number, None
        data = os.pread(self.descriptor, length, offset + _DATA_AT)
        is_whole = _CHECKSUM.unpack_from(start)[0] == crc32(data, crc32(header, self.position.salt))
        return number, data if is_whole else None

    def _advance(self, data: bytes) -> None:
        at, length = self.position, -(-(_DATA_AT + len(data)) // BLOCK_BYTES) * BLOCK_BYTES
        self.written += length
        at.offset = at.offset + length if at.offset + length < at.lap_bytes else 0
        at.number = at.logged = at.number + 1

    def _write(self, data: bytes, offset: int) -> None:
        while (written := os.pwrite(self.descriptor, data, offset)) < len(data):  # The next try names the cause.
            data, offset = data[written:], offset + written
