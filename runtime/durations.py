"""Durations and instants. The engine counts both in whole microseconds, which never lose precision."""

import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import lru_cache
from math import ceil

Duration = float | timedelta | str

_SECOND = 1_000_000
_DAY = 86_400 * _SECOND
_UNITS = {"w": 7 * _DAY, "d": _DAY, "h": 3600 * _SECOND, "m": 60 * _SECOND, "s": _SECOND, "ms": 1000, "us": 1}
_LONGEST = 5000 * 36_525 * _DAY // 100  # Now plus this is still a date that Python can show.
LONGEST_STANDSTILL = 30 * _DAY  # Set back by less than this, the time that a run has seen waits for the date.
_LONGEST_TEXT = 100
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

_NUMBER = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER}) *(ms|us|[wdhms]) *")
_PARTS = re.compile(rf"(?:{_PART.pattern})+")
_INSTANT = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d|\d{8})(?:(?:T|\s+)(?P<time>[\d:.,]+))?"
    r"(?:\s*(?P<utc>Z|UTC|GMT)|\s*(?P<offset>[+-][\d:]+)|\s(?P<unsigned>\d\d:?\d\d))?",
    re.IGNORECASE,
)
_ADVICE = "write seconds as a number, a timedelta, or text such as '250ms', '1h30m' or '3d'"


def to_microseconds(duration: Duration) -> int:
    """The length of a duration, rounded up so that nothing happens early."""
    if isinstance(duration, str):
        length = _parse(duration)
    elif isinstance(duration, timedelta):
        length = duration // _MICROSECOND
    elif isinstance(duration, bool) or not isinstance(duration, int | float):
        raise TypeError(f"a {type(duration).__name__} is not a duration: {_ADVICE}")
    elif duration != duration:
        raise ValueError(f"NaN is not a duration: {_ADVICE}")
    else:
        length = _scale(duration)
    if length < 0:
        raise ValueError("a duration cannot be negative: write 0 for no wait")
    if length > _LONGEST:
        raise ValueError("a duration can be 5,000 years at most: to wait without end, leave the timeout out")
    return length


def time_left(duration: Duration) -> int:
    """Like `to_microseconds`, but `deadline - now` is 0 once the deadline has passed."""
    if isinstance(duration, timedelta):
        return to_microseconds(max(duration, timedelta(0)))
    return 0 if isinstance(duration, int | float) and duration < 0 else to_microseconds(duration)


def _scale(seconds: float) -> int:
    if seconds < 0:
        return -1
    if seconds > _LONGEST:  # Infinity too, which cannot be rounded.
        return _LONGEST + 1
    # Rounding first keeps 1.1 at 1,100,000, although the nearest float lies just above it.
    nearest = round(seconds * _SECOND)
    return nearest if nearest / _SECOND >= seconds else nearest + 1


@lru_cache(maxsize=256)
def _parse(original: str) -> int:
    text = original.strip()
    if len(text) <= _LONGEST_TEXT:
        if re.fullmatch(_NUMBER, text):
            return ceil(Fraction(text) * _SECOND)
        if _PARTS.fullmatch(text):
            parts = _PART.findall(text)
            units = [_UNITS[unit] for _, unit in parts]
            if units != sorted(set(units), reverse=True):
                raise ValueError(f"{original!r} must give each unit once, the largest first, as in '1h30m'")
            return ceil(sum(Fraction(number) * _UNITS[unit] for number, unit in parts))
    if text.startswith("-"):
        return -1
    raise ValueError(f"{original[:40]!r} is not a duration: {_ADVICE} (the units are {', '.join(_UNITS)})")


def read_datetime(text: str) -> datetime:
    """An ISO date, with or without a time of day, and with or without a zone. Raises `ValueError`.

    `fromisoformat` alone takes any character after the date for a separator, and so a zone for the time of day.
    """
    if not (found := _INSTANT.fullmatch(text.strip())):
        raise ValueError(f"{text[:40]!r} is not a date")
    time = re.sub(r"^\d:", r"0\g<0>", found["time"] or "00")
    # In a URL, a '+' that was not percent-encoded arrives as a space.
    zone = "Z" if found["utc"] else f"+{found['unsigned']}" if found["unsigned"] else found["offset"] or ""
    return datetime.fromisoformat(f"{found['date']}T{time}{zone}")


@lru_cache(maxsize=256)  # The events of one commit share a few instants.
def to_datetime(microseconds: int) -> datetime:
    """The instant that many microseconds after 1970 began, in UTC."""
    return _EPOCH + timedelta(0, 0, microseconds)


def from_datetime(when: datetime) -> int:
    """Microseconds since 1970 began."""
    if not isinstance(when, datetime):
        raise TypeError(f"a {type(when).__name__} is not an instant: give a datetime with a time zone")
    if when.utcoffset() is None:
        raise ValueError(f"{when} has no time zone, so it names no instant: add tzinfo=UTC or a ZoneInfo")
    return (when - _EPOCH) // _MICROSECOND
