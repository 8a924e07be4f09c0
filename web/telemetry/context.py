"""W3C trace context."""

import re

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?")


def checked_traceparent(header: bytes | None) -> str | None:
    """The standard says to ignore a header that is not valid, and to begin a new trace."""
    found = header and _TRACEPARENT.fullmatch(header.decode("latin-1"))
    return "-".join(("00", *found.groups())) if found else None


def read_traceparent(text: str | None) -> tuple[int, int, int] | None:
    """The trace's id, the parent's id, and the flags."""
    found = text and _TRACEPARENT.fullmatch(text)
    return (int(found[1], 16), int(found[2], 16), int(found[3], 16)) if found else None
