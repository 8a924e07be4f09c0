"""`ctx`: all that a workflow's code may do durably. `execution/context.py` implements it."""

from __future__ import annotations

import logging
import random
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import Any, ClassVar, Generic, NoReturn, Protocol, TypedDict, TypeVarTuple, Unpack, overload
from uuid import UUID

from typing_extensions import TypeVar

from ..durations import Duration
from .caller import CallerInfo
from .inbox import Inbox, Where
from .lock import HeldLock
from .memo import Memo
from .message import Message
from .retry import Retry
from .tables import Transaction

Input = TypeVar("Input", default=Any, covariant=True)
In = TypeVar("In")
In_contra = TypeVar("In_contra", contravariant=True, default=Any)
A = TypeVarTuple("A")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Awaited = Coroutine[Any, Any, T]
UserProperties = Mapping[str, str] | Iterable[tuple[str, str]]


class StepOptions(TypedDict, total=False):
    retry: Retry | None
    timeout: Duration | None
    key: str | None


class StartOptions(TypedDict, total=False):
    id: str | None
    tags: Mapping[str, str] | None


class ChildOptions(StartOptions, total=False):
    detach: bool


class WithMemo(Protocol[*A, T_co]):
    def __call__(self, *args: *A, memo: Memo) -> T_co: ...


Takes = Callable[[*A], T] | WithMemo[*A, T]


class Returns(Protocol[T_co, In_contra]):
    """Lets a type checker read a workflow's result and input types from its `run`."""

    name: ClassVar[str]

    async def run(self, ctx: Context[In_contra]) -> T_co: ...


class Context(ABC, Generic[Input]):
    """What `run` gets as `ctx`, for all that must be durable. Write `Context[Order]` to give `ctx.input` its type."""

    __slots__ = ()

    # The run.

    @property
    @abstractmethod
    def id(self) -> str:
        """The run's id."""

    @property
    @abstractmethod
    def input(self) -> Input:
        """What the run was started with, validated into the declared type."""

    @property
    @abstractmethod
    def caller(self) -> CallerInfo:
        """Who started the run, or published the message that triggered it."""

    @property
    @abstractmethod
    def attempt(self) -> int:
        """Starts at 1, and grows with each recovery or resume."""

    @property
    @abstractmethod
    def started_at(self) -> datetime:
        """When the run began, in UTC."""

    @property
    @abstractmethod
    def cost(self) -> Mapping[str, float]:
        """The run's total from `memo.cost` when it last woke. A name that nothing has reported is 0."""

    @property
    @abstractmethod
    def handling(self) -> int:
        """How many `async` handlers of signals and updates are under way."""

    @property
    @abstractmethod
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger that names the run, and is silent on replay."""

    @property
    @abstractmethod
    def random(self) -> random.Random:
        """A random generator that gives the same numbers on replay."""

    @abstractmethod
    def now(self) -> datetime:
        """The time, in UTC, at which the run last woke. Inside a `where`, the time of the message."""

    @abstractmethod
    def uuid(self) -> UUID:
        """A new UUID, which is the same on replay."""

    @abstractmethod
    def progress(self, value: Any) -> None:
        """Show a value in the run's state."""

    @abstractmethod
    def tag(self, /, **tags: str | None) -> None:
        """Set tags, by which the run can be found. None removes one, and those that are not named stay."""

    @abstractmethod
    def patched(self, name: str) -> bool:
        """Guard changed code. It is False for runs that passed this point under older code, and True for all others."""

    @abstractmethod
    def continue_as_new(self, input: Input | None = None) -> NoReturn:
        """Start again under the same id, with an empty history. Unread signals and messages carry on."""

    # Steps.

    # A function may take `memo` last, first or by keyword. The overloads let a type checker compare the arguments
    # with its other parameters. mypy takes no signature for their implementation, since it cannot match `*A` to `...`.
    @overload
    def step(self, name: str, fn: Takes[*A, Awaitable[T]], *args: *A, **options: Unpack[StepOptions]) -> Awaited[T]: ...
    @overload
    def step(
        self, name: str, fn: Callable[[*A, Memo], Awaitable[T]], *args: *A, **options: Unpack[StepOptions]
    ) -> Awaited[T]: ...
    @overload
    def step(
        self, name: str, fn: Callable[[Memo, *A], Awaitable[T]], *args: *A, **options: Unpack[StepOptions]
    ) -> Awaited[T]: ...
    @overload
    def step(self, name: str, fn: Takes[*A, T], *args: *A, **options: Unpack[StepOptions]) -> Awaited[T]: ...
    @overload
    def step(self, name: str, fn: Callable[[*A, Memo], T], *args: *A, **options: Unpack[StepOptions]) -> Awaited[T]: ...
    @overload
    def step(self, name: str, fn: Callable[[Memo, *A], T], *args: *A, **options: Unpack[StepOptions]) -> Awaited[T]: ...
    @abstractmethod  # type: ignore[misc]
    def step(
        self,
        name: str,
        fn: Callable[..., Any],
        *args: Any,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        key: str | None = None,
    ) -> Coroutine[Any, Any, Any]:
        """Run `fn(*args)` at least once, and record its result or failure. Replay returns the record.

        `timeout` bounds each attempt. All runs that name the same `key` share one successful execution.
        """

    @overload
    def atomic(self, name: str, fn: Takes[Transaction, *A, T], *args: *A) -> Awaited[T]: ...
    @overload
    def atomic(self, name: str, fn: Callable[[Transaction, *A, Memo], T], *args: *A) -> Awaited[T]: ...
    @overload
    def atomic(self, name: str, fn: Callable[[Transaction, Memo, *A], T], *args: *A) -> Awaited[T]: ...
    @abstractmethod  # type: ignore[misc]
    def atomic(self, name: str, fn: Callable[..., Any], *args: Any) -> Awaited[Any]:
        """Call plain `fn(txn, *args)`. Its table writes and its checkpoint commit together, exactly once."""

    # Waits.

    @abstractmethod
    async def signal(self, name: str, timeout: Duration | None = None) -> Any:
        """The next signal of this name, also one that came before the wait. Raises `WaitTimeout`."""

    @abstractmethod
    async def condition(self, predicate: Callable[[], object], timeout: Duration | None = None) -> None:
        """Wait until a predicate over the run's state holds. Raises `WaitTimeout`."""

    @abstractmethod
    async def sleep(self, duration: Duration) -> None:
        """Wait for at least this long. Time in which the server is down counts."""

    @abstractmethod
    async def sleep_until(self, when: datetime) -> None:
        """Wait until this date and time, which needs a time zone."""

    # Composition.

    @abstractmethod
    async def race(self, **entrants: Awaitable[Any]) -> tuple[str, Any]:
        """The name and value of the first to finish. The others are cancelled, and have stopped."""

    @overload
    async def child(self, workflow: type[Returns[T, In]], input: In, **options: Unpack[ChildOptions]) -> T: ...
    @overload
    async def child(self, workflow: type[Returns[T, None]], **options: Unpack[ChildOptions]) -> T: ...
    @overload
    async def child(self, workflow: str, input: Any = None, **options: Unpack[ChildOptions]) -> Any: ...
    @abstractmethod
    async def child(
        self,
        workflow: Any,
        input: Any = None,
        *,
        id: str | None = None,
        detach: bool = False,
        tags: Mapping[str, str] | None = None,
    ) -> Any:
        """Start a run exactly once, and await its result. Cancelling this cancels it, unless `detach`."""

    @overload
    async def start(self, workflow: type[Returns[Any, In]], input: In, **options: Unpack[StartOptions]) -> str: ...
    @overload
    async def start(self, workflow: type[Returns[Any, None]], **options: Unpack[StartOptions]) -> str: ...
    @overload
    async def start(self, workflow: str, input: Any = None, **options: Unpack[StartOptions]) -> str: ...
    @abstractmethod
    async def start(
        self, workflow: Any, input: Any = None, *, id: str | None = None, tags: Mapping[str, str] | None = None
    ) -> str:
        """Start an independent run exactly once, and return its id without waiting for it."""

    @abstractmethod
    async def send(self, run_id: str, name: str, value: Any = None) -> None:
        """Signal another run exactly once. Raises `Rejected` if it cannot take the signal."""

    @abstractmethod
    def lock(self, name: str, slots: int = 1, *, priority: int = 0) -> AbstractAsyncContextManager[HeldLock]:
        """A semaphore across all runs, freed however the run ends. Waiters go by `priority`, higher first."""

    @abstractmethod
    async def throttle(self, name: str, rate: str) -> None:
        """Wait for a turn under a rate such as "20/s", which all runs that use this name and period share."""

    # Devices.

    @abstractmethod
    async def publish(
        self,
        topic: str,
        payload: Any = b"",
        qos: int = 1,
        retain: bool = False,
        expires: Duration | None = None,
        *,
        response_topic: str | None = None,
        correlation_data: bytes | str | None = None,
        content_type: str | None = None,
        user_properties: UserProperties = (),
    ) -> None:
        """Send a message after its commit. `str` and `bytes` go as they are, the rest as JSON."""

    @abstractmethod
    async def reply(
        self,
        message: Message,
        payload: Any = b"",
        *,
        qos: int = 1,
        expires: Duration | None = None,
        content_type: str | None = None,
        user_properties: UserProperties = (),
    ) -> bool:
        """Publish on the message's response topic, with its correlation data. False, and logged, if it has none."""

    @abstractmethod
    async def retained(self, topic: str) -> Message | None:
        """The message that the broker retains on this topic now, or None."""

    @abstractmethod
    def subscribe(
        self,
        filter: str,
        *,
        match: Mapping[str, Any] | None = None,
        where: Where | None = None,
        retained: bool = False,
    ) -> Inbox:
        """A durable inbox, for `async with`. `match` compares JSON fields, and `where` is a predicate."""

    @abstractmethod
    async def message(
        self,
        filter: str,
        *,
        match: Mapping[str, Any] | None = None,
        where: Where | None = None,
        retained: bool = False,
        timeout: Duration | None = None,
    ) -> Message:
        """Wait for one message on a topic filter. Raises `WaitTimeout`."""

    @abstractmethod
    async def request(
        self,
        topic: str,
        payload: Any = b"",
        *,
        reply: str | None = None,
        match: Mapping[str, Any] | None = None,
        where: Where | None = None,
        timeout: Duration | None = None,
        retry: Retry | None = None,
        qos: int = 1,
        expires: Duration | None = None,
        response_topic: str | None = None,
        correlation_data: bytes | str | None = None,
        content_type: str | None = None,
        user_properties: UserProperties = (),
    ) -> Message:
        """Subscribe, publish, and await the reply. With `retry`, send again after each `timeout`.

        Unless `expires` says otherwise, a request that nobody waits for any more is not delivered.
        `reply` is by default the `response_topic`. A request with correlation data takes only its own reply.
        """
