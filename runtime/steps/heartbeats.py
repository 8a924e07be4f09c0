"""Carries the newest `memo.heartbeat` of an attempt to the commit loop."""

from __future__ import annotations

from ..api.costs import Reporter
from ..errors import UsageError
from ..model.records import LARGEST_INLINE_BYTES
from ..settings import Settings
from ..values.declared import encode_for_outside


def encode_heartbeat(details: object, limits: Settings) -> bytes:
    data = encode_for_outside(details, limits)
    if len(data) > LARGEST_INLINE_BYTES:
        raise UsageError(
            f"memo.heartbeat was given {len(data):,} bytes, and the limit is {LARGEST_INLINE_BYTES:,}; "
            "save a position, and keep the data elsewhere"
        )
    return data


class Heartbeats(Reporter[bytes]):
    """Only the newest is saved."""
