"""Finds a run whose own code keeps killing the process. `recovery` does that for steps.

Such a run dies before its commit, so the store never learns of it. Its id is therefore left in a mapped
file while its code executes: that costs no system call, and outlasts the process.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from struct import Struct

import msgspec

FILE = "executing"
CRASHES_TO_BLOCK = 3
ID_BYTES = 512
SUSPECTS = 100
FILE_BYTES = ID_BYTES * (SUSPECTS + 2)

_write_id = Struct(f"{ID_BYTES - 1}sx").pack_into  # The id is cut to fit, and padded with NUL.


class CrashMarker:
    """The file holds an id that ends in NUL, and from `ID_BYTES` on, the counts of `crashes` as JSON."""

    def __init__(self) -> None:
        self._map = mmap.mmap(-1, FILE_BYTES)
        self.crashes: dict[str, int] = {}  # By run id, since that run's last commit.

    def open(self, folder: Path) -> None:
        """The marker is only a hint, so a full disk or a damaged file must not keep the engine from starting."""
        with suppress(OSError), os.fdopen(os.open(folder / FILE, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            file.write(bytes(FILE_BYTES - len(file.read(FILE_BYTES))))
            file.flush()
            self._map = mmap.mmap(file.fileno(), FILE_BYTES)
        if id := self._read(0).decode(errors="replace"):  # A process that ended in any other way clears all counts.
            with suppress(ValueError):
                self.crashes = msgspec.json.decode(self._read(ID_BYTES), type=dict[str, int])
            self.crashes[id] = self.crashes.pop(id, 0) + 1
        self._save()
        self.leave()

    def close(self) -> None:
        self._map = mmap.mmap(-1, FILE_BYTES)

    def enter(self, id: str) -> None:
        _write_id(self._map, 0, id.encode())

    def leave(self) -> None:
        self._map[0] = 0

    def clear(self, ids: Iterable[str]) -> None:
        """Forget the crashes of these runs. A run that has a commit has either got further or been blocked."""
        if [id for id in ids if self.crashes.pop(id, 0)]:
            self._save()

    def _read(self, start: int) -> bytes:
        return self._map[start:].partition(b"\0")[0]

    def _save(self) -> None:
        counts = msgspec.json.encode(dict(list(self.crashes.items())[-SUSPECTS:]))
        self._map[ID_BYTES:] = counts.ljust(FILE_BYTES - ID_BYTES, b"\0")[: FILE_BYTES - ID_BYTES]
