"""Reads the batches that are in the log and not yet in LMDB, whether the folder's owner is running or was killed.

It writes nothing, so it can be cut short and repeated.
"""

from __future__ import annotations

import logging
import os
import threading
from pathlib import Path

import lmdb
from msgspec.msgpack import Decoder

from ...errors import SetupError
from ..checksums import decoder
from .folder import DATA_FILE, LOG_FILE
from .layout import LOG_KEY, Databases, Txn
from .log import Log, Position
from .view import KeyWrites, LogOverlay, View

logger = logging.getLogger("mqttflow")

_writes, _position = Decoder(KeyWrites).decode, decoder(Position)


class LogReader:
    """With `salvage`, a log that is missing or damaged is read as far as it goes."""

    def __init__(self, env: lmdb.Environment, dbs: Databases, *, salvage: bool = False) -> None:
        self._env, self._dbs, self._salvage = env, dbs, salvage
        self._path = Path(env.path(), LOG_FILE)
        self._lock = threading.Lock()
        self._commit: int | None = None  # The commit of LMDB that the overlay continues.
        self._is_checked = False
        self.overlay = LogOverlay()
        self.log: Log | None = None

    def view(self) -> View:
        """All that was acknowledged before this call."""
        with self._lock:
            txn = self._env.begin()
            first = txn.id()
            while True:
                problem, commit = self._try_to_catch_up(txn), txn.id()
                txn.abort()
                txn = self._env.begin()
                if txn.id() == commit:
                    break
                # The owner has flushed the log meanwhile, and may have written over it. One flush may have begun before
                # this call, but a second has all that the call must see.
                if txn.id() > first + 1:
                    return View(txn, self._dbs)
            if problem:
                self._commit = None
                if not self._salvage:
                    txn.abort()
                    raise SetupError(
                        f"{self._path} {problem}. Put the right file back, restore a backup, or give up what it has "
                        "lost with `mqttflow backup --salvage`"
                    )
                logger.warning("%s %s; commits are lost", self._path, problem)
            return View(txn, self._dbs, (self.overlay,))

    def close(self) -> None:
        log, self.log = self.log, None
        if log:
            log.close()

    def _try_to_catch_up(self, txn: Txn) -> str | None:
        """Returns what is wrong with the log, if anything."""
        try:
            return self._catch_up(txn)
        except FileNotFoundError:
            return f"is missing, and {DATA_FILE} alone lacks the newest commits, since its server did not stop"
        except OSError as error:
            return f"cannot be read: {error.strerror}"

    def _catch_up(self, txn: Txn) -> str | None:
        if txn.id() != self._commit:
            self.close()
            self._commit, self.overlay, self._is_checked = txn.id(), LogOverlay(), False
            if (stored := txn.get(LOG_KEY)) is not None:
                try:
                    position = _position(stored)
                except ValueError:
                    return f"cannot be used, because its position in {DATA_FILE} is damaged"
                self.log = Log(os.open(self._path, os.O_RDONLY), position)
        while self.log and not self.log.is_being_written():
            if (data := self.log.read()) is None:
                return None if self._is_checked else self._check_end(self.log)
            self.overlay.add(_writes(data))
        return None

    def _check_end(self, log: Log) -> str | None:
        self._is_checked = True
        at, highest, size = log.position, log.highest_number(), os.fstat(log.descriptor).st_size
        if size < at.size:
            return f"is cut short: it has {size:,} of {at.size:,} bytes"
        if not highest:
            return f"does not belong to this {DATA_FILE}, or is ruined"
        if highest < at.logged:
            return f"is an older copy: it ends at commit {highest}, and {DATA_FILE} knows of commit {at.logged}"
        if highest > at.number:
            return f"is damaged, or newer than {DATA_FILE}: it has reached commit {highest}, but lacks {at.number + 1}"
        if log.is_torn():
            logger.warning("%s ends in an incomplete commit, as after a power cut; that one is dropped", self._path)
        return None
