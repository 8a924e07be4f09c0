from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mqttflow.runtime.durations import from_datetime, to_datetime, to_microseconds

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


@pytest.mark.parametrize(
    ("duration", "microseconds"),
    [
        ("250ms", 250_000),
        ("1h30m", 5_400_000_000),
        (" 1h 30m\n", 5_400_000_000),
        ("1.5h", 5_400_000_000),
        ("2w3d", 17 * 86_400_000_000),
        ("0.5", 500_000),
        ("0.0000001s", 1),
        (0, 0),
        (1.1, 1_100_000),
        (1e-9, 1),
        (1.0000001, 1_000_001),
        (timedelta(days=365_250, microseconds=1), 365_250 * 86_400_000_000 + 1),
    ],
)
def test_durations_are_exact_or_rounded_up(duration, microseconds):
    assert to_microseconds(duration) == microseconds


@pytest.mark.parametrize(
    ("duration", "cause"),
    [
        (float("nan"), "NaN"),
        (float("inf"), "5,000 years"),
        (10**400, "5,000 years"),
        ("9999999d", "5,000 years"),
        *[(each, "negative") for each in (-1e-9, float("-inf"), "-5s", timedelta(-1))],
        *[(each, "'1h30m'") for each in ("", "1h30", "1M", "1,5h", "nan", "1m1m", "1s1h", "9" * 5000)],
    ],
    ids=lambda each: str(each)[:12],
)
def test_a_bad_duration_says_why(duration, cause):
    with pytest.raises(ValueError, match=cause):
        to_microseconds(duration)


@pytest.mark.parametrize("duration", [True, None, b"1s", datetime.now(UTC)], ids=type)
def test_other_types_are_not_durations(duration):
    with pytest.raises(TypeError, match="timedelta"):
        to_microseconds(duration)


@seeded
@given(st.text("0123456789. wdhmsu-e\n") | st.text())
def test_any_text_is_a_length_or_a_value_error(text):
    with suppress(ValueError):
        assert to_microseconds(text) >= 0


@seeded
@given(st.floats(0, 1e9))
def test_seconds_are_never_shortened(seconds):
    microseconds = to_microseconds(seconds)
    assert (microseconds - 1) / 1e6 < seconds <= microseconds / 1e6


@seeded
@given(st.datetimes(timezones=st.just(UTC)))
def test_instants_come_back_exactly(when):
    assert to_datetime(from_datetime(when)) == when


def test_the_repeated_hour_is_two_instants():
    first = datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    assert from_datetime(first.replace(fold=1)) - from_datetime(first) == 3_600_000_000


def test_a_naive_datetime_names_no_instant():
    with pytest.raises(ValueError, match="tzinfo=UTC"):
        from_datetime(datetime(2026, 1, 1))


def test_the_events_of_one_instant_share_its_datetime():
    assert to_datetime(1_700_000_000_000_001) is to_datetime(1_700_000_000_000_001)
