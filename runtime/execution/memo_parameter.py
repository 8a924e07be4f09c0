"""Decides whether a function's parameter `memo` asks for a `Memo`, or is one of its own that the caller fills."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ..errors import UsageError

KEYWORD = 2**30

_MEMO_MEMBERS = frozenset({"idempotency_key", "attempt", "cancelled", "tables", "cost", "heartbeat", "last_heartbeat"})
_SAYS_NOTHING = re.compile(r"(typing\.)?Any|(<class ')?object('>)?")
# Any other name than these may be an alias of `Memo`, or a protocol that it fits.
_NAMES_DATA = re.compile(r"\b(str|bytes|int|float|bool|dict|list|tuple|set|Literal)\b")

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNEVALUATED = {"annotation_format": Format.STRING}
else:
    _UNEVALUATED: dict[str, Any] = {}


class MemoParameter(NamedTuple):
    place: int  # The parameter's position, or KEYWORD.
    required: int  # How many positional parameters have no default.
    most: int  # How many positional arguments the function takes.
    may_be_given: bool  # It has a default, or an annotation other than `Memo`.
    is_ours: bool  # Its annotation or its use shows that it wants a `Memo`.

    def place_among(self, given: int) -> int | None:
        """Where the `Memo` goes among so many positional arguments. None if one of them is the `memo`."""
        if given <= self.place:
            return self.place
        if given >= self.most:
            return None
        if self.is_ours or given < self.required:
            return self.place
        if self.may_be_given:
            return None
        if self.place == 0 or self.most == KEYWORD:
            return self.place
        raise UsageError(
            "the step's arguments fit its function both with and without a value for `memo`: annotate that "
            "parameter as `memo: Memo` to get the engine's, or with its own type to pass it yourself"
        )


def memo_parameter(fn: Callable[..., Any]) -> MemoParameter | None:
    try:
        parameters = inspect.signature(fn, **_UNEVALUATED).parameters
    except ValueError:  # Some built-in functions have no signature.
        return None
    memo = parameters.get("memo")
    if memo is None or memo.kind in (memo.VAR_POSITIONAL, memo.VAR_KEYWORD):
        return None
    annotation = "Any" if memo.annotation is memo.empty else str(memo.annotation)
    names = getattr(getattr(inspect.unwrap(fn), "__code__", None), "co_names", ())
    is_annotated = not _SAYS_NOTHING.fullmatch(annotation)
    says_memo = bool(re.search(r"\bMemo\b", annotation))
    is_ours = says_memo if is_annotated else not _MEMO_MEMBERS.isdisjoint(names)
    has_default = memo.default is not memo.empty
    if not says_memo and (_NAMES_DATA.search(annotation) or (has_default and memo.default is not None)):
        return None
    positional = [
        each for each in parameters.values() if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    return MemoParameter(
        KEYWORD if memo.kind is memo.KEYWORD_ONLY else positional.index(memo),
        sum(each.default is each.empty for each in positional),
        KEYWORD if any(each.kind is each.VAR_POSITIONAL for each in parameters.values()) else len(positional),
        has_default or is_annotated,
        is_ours,
    )
