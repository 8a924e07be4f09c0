"""A name as a part of a URL's path. Clients drop `.` and `..` there, so these get a `+`, which no name can hold."""

from urllib.parse import quote

_DOTS = (".", "..")


def to_segment(name: str) -> str:
    return quote(f"+{name}" if name in _DOTS else name, safe="")


def from_segment(decoded: str) -> str:
    return decoded[1:] if decoded[:1] == "+" and decoded[1:] in _DOTS else decoded
