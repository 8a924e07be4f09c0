"""Records a program's system calls, and builds the folders that a power cut could have left at each moment.

A write is safe once its file is synced, and a name once its folder is. Until then each sector of a write may be lost,
and the writes may land in any order.
"""

import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tests.support.programs import require

SECTOR_BYTES = 512
CALLS = "openat,close,lseek,write,writev,pwrite64,pwritev,ftruncate,fsync,fdatasync,/^(unlink|rename)"
FOLDER = "."
BEGAN, ENDED = "began", "ended"


class Event(NamedTuple):
    kind: str
    name: str = ""  # The name under which the file was opened.
    offset: int = 0
    data: bytes = b""


def record(module, folder, *arguments):
    """Run a module, and return what it did to `folder`.

    It prints a number whenever it acknowledges something, and `BEGAN` and `ENDED` around each background flush.
    """
    trace = folder.with_suffix(".trace")
    strace = [require("strace"), "--seccomp-bpf", "-f", "-z", "-xx", "-s", "9999999", "-e", CALLS, "-o", trace]
    command = [*strace, sys.executable, "-m", module, folder, *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, cwd=Path(__file__).parents[2])
    return list(_events(trace.read_text(), folder))


def _calls(trace):
    """strace breaks a call's line in two if another thread exits during that call."""
    for line in trace.replace(" <unfinished ...>\n", "").splitlines():
        if not re.match(r"\d+ +(\+\+\+|---) ", line):  # An exit or a signal.
            found = re.fullmatch(r"\d+ +(\w+)\((.*)\) += (\d+)", line)
            assert found, f"a call would be left out of the simulation: {line[:200]}"
            yield found.groups()


def _events(trace, folder):
    names, offsets, synchronous = {}, {}, set()
    for call, arguments, result in _calls(trace):
        texts = [bytes.fromhex(text.replace("\\x", "")) for text in re.findall(r'"([^"]*)"', arguments)]
        descriptor, last = arguments.partition(",")[0], arguments.rpartition(" ")[2]
        if call.startswith(("openat", "unlink", "rename")):
            paths = [Path(text.decode()) for text in texts]
            if folder not in (paths[0], paths[0].parent) or paths[0].name == "lock.mdb":
                continue
            name = str(paths[0].relative_to(folder))
            if call == "openat":
                names[result] = name
                (synchronous.add if "O_DSYNC" in arguments else synchronous.discard)(result)
                if "O_CREAT" in arguments:
                    yield Event("create", name)
            else:
                yield Event(call[:6], name, data=paths[-1].name.encode())
        elif call == "write" and descriptor == "1":
            said = texts[0].decode().strip()
            yield Event(said) if said in (BEGAN, ENDED) else Event("acknowledge", offset=int(said))
        elif descriptor not in names:
            continue
        elif call == "close":
            del names[descriptor]
        elif call == "lseek":
            offsets[descriptor] = int(result)
        elif call.endswith("sync"):
            yield Event("sync", names[descriptor])
        else:
            assert "write" in call, f"{call} is not simulated"
            offset = int(last) if call.startswith("p") else offsets.get(descriptor, 0)
            offsets[descriptor] = offset + int(result)
            kind = "synchronous write" if descriptor in synchronous else "write"
            yield Event(kind, names[descriptor], offset, b"".join(texts)[: int(result)])


def interleaved(events, name, rng):
    """The events as threads could have made them: a flush's writes to `name` lie anywhere since that flush began."""
    events, began = list(events), None
    for n, event in enumerate(events):
        if event.kind == BEGAN:
            began = n + 1
        elif event.kind == ENDED:
            during = events[began:n]
            threads = {
                of_flush: iter([e for e in during if (e.name == name) == of_flush]) for of_flush in (True, False)
            }
            events[began:n] = [next(threads[each.name == name]) for each in rng.sample(during, len(during))]
    return events


@dataclass
class File:
    synced: bytearray = field(default_factory=bytearray)
    unsynced: list = field(default_factory=list)


def _write(content, offset, data):
    content.extend(bytes(max(0, offset - len(content))))
    content[offset : offset + len(data)] = data


def _sectors(offset, data):
    edges = [offset, *range(offset - offset % SECTOR_BYTES + SECTOR_BYTES, offset + len(data), SECTOR_BYTES)]
    return [
        (at, data[at - offset : end - offset]) for at, end in zip(edges, [*edges[1:], offset + len(data)], strict=True)
    ]


class Disk:
    def __init__(self, files):
        self.files = {name: File(bytearray(content)) for name, content in files.items()}
        self.unsynced_folders = [dict(self.files)]  # Each state of the folder since it was last synced.
        self.acknowledged = 0

    def moments(self, events):
        """Apply the events. It yields before each sync, when the most is at risk, and at the end."""
        for kind, name, offset, data in events:
            if kind == "acknowledge":
                self.acknowledged = offset
            elif kind == "write":
                self.files[name].unsynced.append((offset, data))
            elif kind == "synchronous write":  # It syncs no other write of the file.
                self.files[name].unsynced.append((offset, data))
                yield
                _write(self.files[name].synced, *self.files[name].unsynced.pop())
            elif kind == "sync":
                yield
                self._sync(name)
            elif kind not in (BEGAN, ENDED):
                file = self.files.pop(name, None) or File()
                if kind != "unlink":
                    self.files[name if kind == "create" else data.decode()] = file
                self.unsynced_folders.append(dict(self.files))
        yield

    def after_a_cut(self, rng, share):
        """The files by name, if about this share of what is unsynced has reached the disk."""
        found = {}
        for name in sorted({name for folder in self.unsynced_folders for name in folder}):
            folder = self.unsynced_folders[-share] if share in (0, 1) else rng.choice(self.unsynced_folders)
            if file := folder.get(name):
                pieces = file.unsynced
                if share != 1:
                    pieces = pieces if rng.random() < 0.3 else [each for write in pieces for each in _sectors(*write)]
                    pieces = [piece for piece in rng.sample(pieces, len(pieces)) if rng.random() < share]
                content = found[name] = file.synced.copy()
                for piece in pieces:
                    _write(content, *piece)
        return found

    def _sync(self, name):
        if name == FOLDER:
            self.unsynced_folders = [dict(self.files)]
            return
        file = self.files[name]
        for write in file.unsynced:
            _write(file.synced, *write)
        file.unsynced = []
