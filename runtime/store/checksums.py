"""A record as it is stored: behind a checksum, since a damaged one often still decodes, to something else."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from struct import Struct
from typing import Any

import zstandard
from msgspec.msgpack import Decoder, Encoder
from zlib_ng.zlib_ng import crc32  # The same sum as zlib's, in a quarter of the time.

from .compression import compress

LARGEST_UNCOMPRESSED_BYTES = 4096

_MARK = 0xC1  # No MessagePack begins with this byte, so it tells a checksummed record from one of format 1.
_HEADER = Struct(">BI")
_header, _encode = _HEADER.pack, Encoder().encode


def encode(record: object) -> bytes:
    data = _encode(record)
    if len(data) > LARGEST_UNCOMPRESSED_BYTES:
        data = compress(data)
    return _header(_MARK, crc32(data)) + data


@cache
def decoder(kind: Any) -> Callable[[bytes], Any]:
    """What it returns raises `ValueError` for a damaged record."""
    decode, start = Decoder(kind).decode, _HEADER.size

    def read(stored: bytes) -> Any:
        if not stored or stored[0] != _MARK:
            return decode(stored)
        data = stored[start:]
        if _header(_MARK, crc32(data)) != stored[:start]:
            raise ValueError("it does not have its checksum")
        return decode(zstandard.decompress(data) if data.startswith(zstandard.FRAME_HEADER) else data)

    return read
