"""Keeps a forked child, such as a worker of a step's `ProcessPoolExecutor`, from holding the server's lock and ports.

Such a child outlives a server that is killed, and the next server could not start while it has them.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

_descriptors: list[int] = []
_ports: list[int] = []


@contextmanager
def _listed(numbers: list[int], number: int) -> Iterator[None]:
    numbers.append(number)
    try:
        yield
    finally:
        numbers.remove(number)


descriptor_withheld = partial(_listed, _descriptors)
port_withheld = partial(_listed, _ports)  # This covers the port's connections too, which must close with the server.


def _is_on_our_port(descriptor: int) -> bool:
    with suppress(OSError):  # It is no socket.
        probe = socket.socket(fileno=descriptor)
        try:
            address = probe.getsockname()
            return isinstance(address, tuple) and address[1] in _ports
        finally:
            probe.detach()
    return False


def _give_up() -> None:
    """In the child. The descriptor numbers stay taken, since the objects that own them may yet close them."""
    held = set(_descriptors)
    if _ports:
        held.update(filter(_is_on_our_port, (int(path.name) for path in Path("/dev/fd").iterdir())))
    if held:
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in held:
            os.dup2(null, descriptor, inheritable=False)
        os.close(null)


os.register_at_fork(after_in_child=_give_up)
