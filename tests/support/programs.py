"""Outside programs that tests need."""

import os
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path

import pytest

SEARCH_PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", ""), "/usr/sbin"])

# Each pytest-xdist worker has a range of its own, and each process begins somewhere else in it.
_FIRST_PORT = 10_000 + 2_000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw10")[2:]) % 11)
_ports = (_FIRST_PORT + (os.getpid() * 97 + n) % 2_000 for n in range(100_000))


def require(program, path=SEARCH_PATH):
    """The program's full path. Without it the test is skipped, or in CI fails."""
    found = shutil.which(program, path=path)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return found


def free_port():
    """Below the range that the system hands out, so no client takes it while its server starts or restarts."""
    for port in _ports:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")
