"""Byte keys that sort as the stores need."""

from __future__ import annotations

import struct
from typing import Any

from blake3 import blake3

number = struct.Struct(">Q").pack


def digest(text: str) -> bytes:
    return blake3(text.encode()).digest()


def identity_key(identity: tuple[Any, ...]) -> bytes:
    """Text is hashed, because an index holds short keys only, and a topic may have 64 KiB."""
    return b"".join([number(p) if isinstance(p, int) else digest(p) if isinstance(p, str) else p for p in identity])
