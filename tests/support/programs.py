"""Outside programs that tests need."""

import os
import shutil
import socket
import sys
from pathlib import Path

import pytest

SEARCH_PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", ""), "/usr/sbin"])


def require(program, path=SEARCH_PATH):
    """The program's full path. Without it the test is skipped, or in CI fails."""
    found = shutil.which(program, path=path)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
