"""A workflow class, checked once and put in the form that the engine needs."""

from __future__ import annotations

import difflib
import inspect
import typing
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple, NoReturn

from ..api.cron import Cron
from ..api.limit import Limit, parse_rate
from ..api.message import Message
from ..api.retry import check_retry
from ..api.run_trigger import RunTrigger
from ..api.trigger import Trigger
from ..api.workflow import Workflow
from ..durations import to_microseconds
from ..errors import Code, Rejected, SetupError, UsageError
from ..model.names import START_STEP, TRIGGER_SIGNAL, check_written
from ..settings import Settings
from ..values.cbor import encode
from ..values.payloads import Format, Payload
from ..values.shapes import Shape
from .handlers import RequestHandler, handlers_of


class Handler(NamedTuple):
    method: str
    takes_value: bool


class Definition:
    def __init__(self, cls: type[Workflow]) -> None:
        self.cls = cls
        self.name = cls.name
        check_written(cls.name, "its name")
        if cls.name == START_STEP:
            raise UsageError(f"the name {START_STEP!r} is reserved; choose another")
        if cls.run is Workflow.run or not inspect.iscoroutinefunction(cls.run):
            raise UsageError("it needs a method `async def run(self, ctx)`")
        try:
            inspect.signature(cls).bind()
            inspect.signature(cls.run).bind(None, None)
        except TypeError:
            raise UsageError("write `run(self, ctx)` and `__init__(self)`; the input is ctx.input") from None
        check_retry(cls.retry)
        _check_choice("on_error", cls.on_error, ("fail", "block"))
        _check_choice("on_mismatch", cls.on_mismatch, ("block", "restart"))
        if not isinstance(cls.triggers, Iterable) or not all(isinstance(t, Trigger | RunTrigger) for t in cls.triggers):
            raise UsageError('write triggers = [Trigger("some/{unit}/topic")], or [RunTrigger(status="failed")]')
        self.triggers = [each for each in cls.triggers if isinstance(each, Trigger)]
        self.run_triggers = [each for each in cls.triggers if isinstance(each, RunTrigger)]
        if not isinstance(cls.limit, Limit | None):
            raise UsageError(
                'write limit = Limit(concurrency=10) or Limit(rate="20/s"); rename an attribute `limit` of your own'
            )
        self.limit = cls.limit
        self.concurrency = self.limit.concurrency if self.limit else None
        self.rate = parse_rate(self.limit.rate) if self.limit and self.limit.rate else None
        self.timeout = None if cls.timeout is None else to_microseconds(cls.timeout)
        self.retention = None if cls.retention is None else to_microseconds(cls.retention)
        annotated = typing.get_args(_annotation(cls.run))
        self.input = Shape(annotated[0] if cls.input is Any and annotated else cls.input, f"the input of {cls.name}")
        self.handlers: dict[str, Handler] = {}
        self.signals = self._signal_shapes()
        self.updates, self.queries = handlers_of(cls, "update"), handlers_of(cls, "query")
        self._undeclared = Shape(Any, f"a signal to {cls.name}") if cls.signals is None else None
        self._check_starters()

    def signal(self, name: str) -> Shape:
        shape = self.signals.get(name, self._undeclared)
        return shape or self._lacks(Code.UNKNOWN_SIGNAL, "signal", name, self.signals)

    def update(self, name: str) -> RequestHandler:
        return self.updates.get(name) or self._lacks(Code.UNKNOWN_UPDATE, "update", name, self.updates)

    def query(self, name: str) -> RequestHandler:
        return self.queries.get(name) or self._lacks(Code.UNKNOWN_QUERY, "query", name, self.queries)

    def _lacks(self, code: Code, kind: str, name: str, known: Iterable[str]) -> NoReturn:
        raise Rejected(code, f"{self.name} has no {kind} {name!r}; {_choices(name, known)}")

    def _signal_shapes(self) -> dict[str, Shape]:
        if not isinstance(self.cls.signals, Mapping | None):
            raise UsageError('signals maps names to types: write signals = {"approve": bool}')
        types: dict[str, Any] = {}
        if any(trigger.if_running == "signal" for trigger in self.triggers):
            types[TRIGGER_SIGNAL] = Message
        for attribute, method in inspect.getmembers(self.cls, inspect.isfunction):
            for name in getattr(method, "handles_signals", ()):
                if name in self.handlers:
                    raise UsageError(f"both {self.handlers[name].method} and {attribute} handle the signal {name!r}")
                self.handlers[name] = Handler(attribute, len(inspect.signature(method).parameters) > 1)
                types[name] = _annotation(method)
        types.update(self.cls.signals or {})
        for name in types:
            check_written(name, "a signal's name")
        return {name: Shape(declared, f"the signal {name} of {self.name}") for name, declared in types.items()}

    def _check_starters(self) -> None:
        if not isinstance(self.cls.schedule, Cron | None):
            raise UsageError('write schedule = Cron("0 5 * * *")')
        samples = [
            (self.triggers, "trigger", Message("t", b"")),
            (self.cls.schedule, "schedule", datetime.now(UTC)),
        ]
        for declared, starter, sample in samples:
            try:
                if declared:
                    self.input.read(Payload(Format.STORED, encode(sample, Settings())), Settings())
            except Rejected:
                raise UsageError(
                    f"its {starter} starts it with a {type(sample).__name__}, which its `input` must allow"
                ) from None
        if self.run_triggers and self.input.schema().get("type", "object") != "object":
            raise UsageError("its RunTrigger starts it with a state event, so its `input` must be a dict or a class")


class Definitions(dict[str, Definition]):
    def __init__(self, classes: Iterable[type[Workflow]]) -> None:
        for cls in classes:
            if not (isinstance(cls, type) and issubclass(cls, Workflow) and cls is not Workflow):
                raise SetupError(f"{cls!r} is not a subclass of mqttflow.Workflow")
            try:
                definition = Definition(cls)
            except (TypeError, ValueError) as error:
                raise SetupError(f"workflow {cls.__qualname__}: {error}") from None
            other = self.setdefault(cls.name, definition).cls
            if other is not cls:
                first, second = (f"{each.__module__}.{each.__qualname__}" for each in (other, cls))
                raise SetupError(f"{first} and {second} are both named {cls.name!r}; give one `name = ...`")
        for definition in self.values():
            for name in {name for each in definition.run_triggers for name in each.workflows or ()} - self.keys():
                whose = f"workflow {definition.cls.__qualname__}: its RunTrigger"
                raise SetupError(f"{whose} names {name!r}, which is no workflow; {_choices(name, self)}")

    def signal(self, workflow: str, name: str) -> Shape:
        """A run whose class is gone keeps whatever it is sent, until the class is back."""
        return self[workflow].signal(name) if workflow in self else Shape(Any, f"a signal to {workflow}")

    def __missing__(self, name: str) -> Definition:
        raise Rejected(Code.UNKNOWN_WORKFLOW, f"there is no workflow {name!r}; {_choices(name, self)}")


def _check_choice(attribute: str, value: object, choices: tuple[str, str]) -> None:
    if value not in choices:
        hint = "" if isinstance(value, str) else "; rename a method or an attribute of your own that has this name"
        raise UsageError(f"{attribute} is {value!r:.50}, and must be {choices[0]!r} or {choices[1]!r}{hint}")


def _annotation(method: Callable[..., Any]) -> Any:
    """The type of the parameter after `self`; Any if it has none that exists at run time."""
    try:
        return typing.get_type_hints(method, include_extras=True)[list(inspect.signature(method).parameters)[1]]
    except (NameError, LookupError):
        return Any


def _choices(name: str, known: Iterable[str]) -> str:
    if close := difflib.get_close_matches(name, list(known), 1):
        return f"did you mean {close[0]!r}?"
    return f"there are: {', '.join(sorted(known)[:20]) or 'none'}"
