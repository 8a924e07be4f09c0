"""Backup and compaction. Each writes a whole copy under another name, syncs it, and only then renames it."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import lmdb

from ..errors import SetupError
from .lmdb_folder import open_folder, sync_names

DATA_FILE, LOCK_FILE, DRAFT_FILE = "data.mdb", "lock.mdb", "data.mdb.partial"
CHUNK_BYTES = 2**20

Progress = Callable[[int], object]


def backup(folder: Path, target: Path, progress: Progress = lambda copied: None) -> int:
    """Make `target` a data folder that holds one commit of `folder`, which may be in use. Returns its size."""
    try:
        if target.is_symlink() or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
            raise SetupError(f"{target} exists, and a backup replaces nothing; name a new folder")
        with ExitStack() as cleanup:
            env, _ = open_folder(folder, cleanup, readonly=True)
            place = target.resolve()
            place.parent.mkdir(parents=True, exist_ok=True)
            draft = Path(tempfile.mkdtemp(prefix=f".{place.name[:50]}.", suffix=".partial", dir=place.parent))
            cleanup.callback(shutil.rmtree, draft, ignore_errors=True)
            size = _copy(env, draft / DATA_FILE, progress)
            sync_names(draft)
            draft.rename(place)
            sync_names(place)
        return size
    except (OSError, lmdb.Error) as error:
        raise SetupError(f"cannot back up {folder} to {target}: {error}") from None


def compact(folder: Path, progress: Progress = lambda copied: None) -> tuple[int, int]:
    """Rewrite a store that no server owns, without its free pages. Returns its size before and after."""
    file, draft = folder / DATA_FILE, folder / DRAFT_FILE
    try:
        if not file.is_file():
            raise SetupError(f"{folder} holds no mqttflow data")
        if file.is_symlink():
            raise SetupError(f"{file} is a link; give the folder that holds the file itself")
        with ExitStack() as cleanup:
            env, _ = open_folder(folder, cleanup, readonly=False)
            before = file.stat()
            draft.unlink(missing_ok=True)
            cleanup.callback(draft.unlink, missing_ok=True)
            size = _copy(env, draft, progress, like=before)
            # The lock file names the old file's last commit, and LMDB believes it while any reader has it open.
            (folder / LOCK_FILE).unlink(missing_ok=True)
            draft.replace(file)
            (folder / LOCK_FILE).unlink(missing_ok=True)
            sync_names(folder)
        return before.st_size, size
    except (OSError, lmdb.Error) as error:
        raise SetupError(f"cannot compact {folder}: {error}") from None


def _copy(env: lmdb.Environment, path: Path, progress: Progress, like: os.stat_result | None = None) -> int:
    """LMDB writes into a pipe, so that the copy can report progress and be interrupted."""

    def produce() -> None:
        try:
            env.copyfd(writer, compact=True)  # Without `compact`, it would also hold up the server's writes.
        finally:
            os.close(writer)

    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        reader, writer = os.pipe()
        with ThreadPoolExecutor(1) as thread, os.fdopen(reader, "rb") as pipe:
            produced = thread.submit(produce)
            while chunk := pipe.read(CHUNK_BYTES):
                file.write(chunk)
                progress(file.tell())
            produced.result()
        file.flush()
        if like is not None:  # The server's user must still own it after root has compacted it.
            os.fchown(file.fileno(), like.st_uid, like.st_gid)
            os.fchmod(file.fileno(), like.st_mode & 0o777)
        os.fsync(file.fileno())
        return file.tell()
