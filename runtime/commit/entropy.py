"""The random bytes of nonces and ids."""

import random
from io import BytesIO

BUFFER_BYTES = 4096


class BufferedRandom(random.SystemRandom):
    """Asks the system for bytes in bulk. Each request gives up the GIL, which is slow while a thread waits for it."""

    def __init__(self) -> None:
        super().__init__()
        self._buffer = BytesIO()

    def randbytes(self, n: int) -> bytes:
        if len(data := self._buffer.read(n)) == n:
            return data
        self._buffer = BytesIO(super().randbytes(n + BUFFER_BYTES))
        return self._buffer.read(n)
