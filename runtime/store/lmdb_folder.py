"""Opens a data folder: one owner, private files, and a format that this version knows."""

from __future__ import annotations

import fcntl
import os
from contextlib import ExitStack
from pathlib import Path

import lmdb

from ..errors import SetupError
from .lmdb_layout import FORMAT_KEY, FORMAT_VERSION, Databases

# Growing the map later would invalidate readers, and address space costs nothing.
MAP_BYTES = 2**40


def open_folder(folder: Path, cleanup: ExitStack, *, readonly: bool) -> tuple[lmdb.Environment, Databases]:
    try:
        if not readonly:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _own(folder, cleanup)
        elif not (folder / "data.mdb").exists():
            raise SetupError(f"{folder} holds no mqttflow data")
        env = cleanup.enter_context(
            lmdb.open(
                str(folder),
                map_size=MAP_BYTES,
                max_dbs=16,
                max_readers=1024,
                mode=0o600,
                readonly=readonly,
                readahead=False,
                lib_version=0,
            )
        )
        if _holds_data(env, folder) or readonly:
            return env, Databases(env)
        with env.begin(write=True) as txn:
            txn.put(FORMAT_KEY, b"%d" % FORMAT_VERSION)
            Databases(env, txn)
        _sync_names(folder)
        return env, Databases(env)
    except (OSError, lmdb.Error) as error:
        raise SetupError(f"cannot open the data folder {folder}: {error}") from None


def _own(folder: Path, cleanup: ExitStack) -> None:
    """LMDB itself lets a second process write, and two engines would both run every step."""
    descriptor = os.open(folder, os.O_RDONLY)
    cleanup.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise SetupError(
            f"the data folder {folder} is in use by another mqttflow; stop that one, or choose another folder"
        ) from None


def _holds_data(env: lmdb.Environment, folder: Path) -> bool:
    with env.begin() as txn:
        version = txn.get(FORMAT_KEY)
    if version is None and env.stat()["entries"]:
        raise SetupError(f"{folder} holds another program's LMDB data; choose another folder")
    if version not in (None, b"%d" % FORMAT_VERSION):
        raise SetupError(
            f"{folder} has data format {version.decode()}, and this mqttflow reads {FORMAT_VERSION}; upgrade it"
        )
    return version is not None


def _sync_names(folder: Path) -> None:
    """A new file survives a power cut only once the folders that name it are synced."""
    for path in (folder, folder.resolve().parent):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
