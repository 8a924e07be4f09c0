"""The rule for ids and names, which stand in topics as they are."""

import re

from ..errors import Code, Rejected, UsageError

MAX_BYTES = 200
FIRST_RUN = "~1"  # This suffix names a trigger's first run, since the bare id means its newest.
TRIGGER_SIGNAL = "message"  # What a trigger with if_running="signal" sends.
START_STEP = "ctx.start"  # A child's step is named after its workflow, so no workflow may have this name.

# MQTT forbids surrogates, and lets brokers drop a client that sends control characters or noncharacters.
_NONCHARACTERS = "\ufdd0-\ufdef" + "".join(chr(plane << 16 | end) for plane in range(17) for end in (0xFFFE, 0xFFFF))
_CONTROL = f"\x00-\x1f\x7f-\x9f\ud800-\udfff{_NONCHARACTERS}"
_RESERVED = f"/+#{_CONTROL}"
has_control = re.compile(f"[{_CONTROL}]").search
_find_reserved = re.compile(f"[{_RESERVED}]").search
_is_simple = re.compile(f"[-.0-9:A-Z_a-z]{{1,{MAX_BYTES}}}").fullmatch  # A quick test that most names pass.
_replace_escaped = re.compile(f"[{_RESERVED}%~]").sub


def fault_in(name: object) -> str | None:
    if not isinstance(name, str):
        return f"must be text, not {type(name).__name__}"
    if _is_simple(name):
        return None
    if found := _find_reserved(name):
        return f"{name[:MAX_BYTES]!r} holds {found[0]!r}; leave out '/', '+', '#' and control characters"
    if not 0 < len(name.encode()) <= MAX_BYTES:
        return f"has {len(name.encode())} bytes, and must have 1 to {MAX_BYTES}"
    return None


def check_sent(name: str, what: str) -> None:
    if fault := fault_in(name):
        raise Rejected(Code.BAD_TOPIC, f"{what} {fault}")


def check_written(name: str, what: str) -> None:
    if fault := fault_in(name):
        raise UsageError(f"{what} {fault}")


def check_label(label: str, what: str) -> None:
    """Step names, lock names and keys may hold any character but NUL."""
    if not isinstance(label, str):
        raise UsageError(f"{what} must be text, not {type(label).__name__}; it is the first argument")
    if "\0" in label or not 0 < len(label.encode()) <= MAX_BYTES:
        raise UsageError(f"{what} {label[:MAX_BYTES]!r} must have 1 to {MAX_BYTES} bytes, and no NUL")


def worker_stem(prefix: str) -> str:
    """How the topics of remote workers begin. No filter or ACL rule for `<prefix>/#` covers them."""
    return f"{prefix}-tasks/"


def generated_id(microseconds: int, rng: bytes) -> str:
    """A new id. Ids sort by age, so that new ones share index pages."""
    return f"{microseconds:013x}{rng.hex()}"


def trigger_id_of(run_id: str) -> str:
    """A trigger numbers its runs `<id>`, `<id>~2` and so on."""
    id, numbered, n = run_id.rpartition("~")
    return id if numbered and n.isdecimal() else run_id


def pinned(asked: str, found: str) -> str:
    """An id that leads to the run `found` again, given the id that was `asked` for."""
    return asked if asked == found + FIRST_RUN else found


def escape(text: str) -> str:
    """Any text as one topic level."""
    if text.isidentifier():  # A quick test that most names of steps pass.
        return text
    return _replace_escaped(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), text)


def shorten(name: str, room: int) -> str:
    return name.encode()[:room].decode(errors="ignore")
