import asyncio
import json
import pickle
import subprocess
import threading
from dataclasses import dataclass

import msgspec
import pytest
from pydantic import TypeAdapter

from mqttflow.runtime.durations import to_microseconds
from mqttflow.runtime.errors import Code, Rejected, StepError, UnreadableValue
from mqttflow.runtime.values.cbor import decode, decode_plain, encode
from mqttflow.runtime.values.failures import Failure, rebuild, record

from .test_values_samples import LIMITS, Order


class Declined(Exception):
    def __init__(self, *, code, retry_after=None):
        super().__init__(f"declined with {code}")
        self.code = code
        self.retry_after = retry_after


class Slotted(KeyError, OSError):
    __slots__ = ("detail",)

    def __new__(cls, detail):
        return OSError.__new__(cls)

    def __init__(self, detail):
        self.detail = detail


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Mute(Exception):
    def __str__(self):
        raise RuntimeError


def raised(action):
    try:
        action()
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


def replayed(error):
    return rebuild(record(error, LIMITS))


@pytest.mark.parametrize(
    ("error", "attributes"),
    [
        (Declined(code=402, retry_after=(1, 2)), "code retry_after"),
        (Slotted([1]), "detail"),
        (Frozen(3), "code"),
        (Rejected(Code.CONFLICT, "taken"), "code message"),
        (KeyError(("a", 1)), ""),
        (TimeoutError(), "errno"),
        (OSError(2, "No such file", "a.txt"), "errno strerror filename filename2"),
        (BlockingIOError(11, "again", 5), "characters_written"),
        (subprocess.CalledProcessError(1, ["ls"], b"out"), "returncode cmd output"),
        (raised(b"\xff".decode), "encoding object start end reason"),
        (raised(lambda: json.loads("[1,")), "msg doc pos lineno"),
        (raised(lambda: threading.Lock().nothing), "name"),
        (raised(lambda: compile("1 +", "f", "exec")), "lineno text"),
        (raised(lambda: Order(count="x")), "title"),
        (raised(lambda: TypeAdapter(list[int]).validate_json("{}")), "title"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_an_exception_comes_back_as_itself(error, attributes):
    back = replayed(error)
    assert (type(back), str(back), back.args) == (type(error), str(error), error.args)
    for name in attributes.split():
        assert getattr(back, name) == getattr(error, name)


def test_a_group_keeps_the_members_that_can_be_rebuilt():
    inner = ExceptionGroup("inner", [Declined(code=1), Declined(code=threading.Lock())])
    back = replayed(ExceptionGroup("outer", [KeyError("k"), inner]))
    assert repr(back.exceptions[0]) == "KeyError('k')"
    whole, partial = back.exceptions[1].exceptions
    assert type(whole) is Declined and isinstance(partial, Declined) and isinstance(partial, StepError)


@pytest.mark.parametrize(
    "error",
    [
        type("Unlisted", (Exception,), {})("a"),
        StopIteration("a"),
        StopAsyncIteration(),
        SystemExit(3),
        asyncio.CancelledError(),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_cannot_be_raised_again_becomes_a_step_error(error):
    for back in replayed(error), replayed(replayed(error)):
        assert (type(back), back.type, back.message) == (StepError, type(error).__name__, str(error))


def test_an_exception_keeps_its_class_and_the_attributes_that_can_be_stored():
    error = Declined(code=1, retry_after=threading.Lock())
    first = replayed(error)
    for back in first, replayed(first), decode(encode(first, LIMITS)), pickle.loads(pickle.dumps(first)):
        assert isinstance(back, Declined) and isinstance(back, StepError)
        assert (back.type, back.message, str(back), back.code) == ("Declined", str(error), str(error), 1)
        with pytest.raises(AttributeError, match="retry_after was not recorded"):
            _ = back.retry_after
    assert decode_plain(encode(first, LIMITS)) == {"type": "Declined", "message": "declined with 1"}


def test_a_local_class_is_caught_by_its_nearest_named_base():
    class Refused(ConnectionError):
        pass

    back = replayed(replayed(Refused(111, "refused")))
    assert isinstance(back, ConnectionError) and (back.type, back.errno) == ("Refused", 111)


def test_an_exception_that_is_too_large_or_holds_itself_keeps_its_class_and_numbers():
    large, circular = Declined(code=413, retry_after=["x" * 60_000] * 1000), Declined(code=413)
    circular.retry_after = circular
    for back in map(replayed, (large, circular)):
        assert isinstance(back, Declined) and back.code == 413


def test_the_applications_own_exception_is_not_redacted():
    link = "https://pay.example/?token=for-the-customer"
    assert replayed(Declined(code=link)).code == link


def test_a_failure_from_format_1_is_still_only_a_step_error():
    stored = msgspec.msgpack.encode(["HTTPStatusError", "Client error '429'", "", None])
    back = rebuild(msgspec.msgpack.decode(stored, type=Failure))
    assert (type(back), str(back)) == (StepError, "HTTPStatusError: Client error '429'")


def test_recording_survives_any_message():
    assert "failed" in record(Mute(), LIMITS).message
    assert record(ValueError("\udc80"), LIMITS).message == r"\udc80"
    long = ValueError("x" * 1_000_000)
    failure = record(long, LIMITS)
    assert len(failure.message) + len(failure.traceback) < 50_000
    assert rebuild(failure).args == long.args


def test_the_traceback_starts_in_the_users_code():
    error = raised(lambda: to_microseconds(None))
    assert "in raised" in record(error, LIMITS).traceback
    error.__traceback__ = error.__traceback__.tb_next.tb_next
    assert record(error, LIMITS).traceback.startswith("TypeError: ")


def test_a_class_that_is_gone_is_not_replaced_silently(monkeypatch):
    failure = record(Declined(code=1), LIMITS)
    monkeypatch.delitem(globals(), "Declined")
    with pytest.raises(UnreadableValue, match="Declined"):
        rebuild(failure)


def test_an_exception_is_a_value_too():
    assert decode(encode([1, Declined(code=7)], LIMITS))[1].code == 7


def test_a_subclass_of_step_error_runs_the_constructors_of_its_other_bases():
    class Unreachable(StepError, OSError):
        pass

    class Tracked(Exception):
        def __init__(self, *args):
            super().__init__(*args)
            self.seen = args

    class Both(StepError, Tracked):
        pass

    assert Unreachable("Timeout", "no answer").strerror == "no answer"
    assert Both("Timeout", "no answer").seen == ("Timeout", "no answer")
