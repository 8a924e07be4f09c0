"""Durable workflows inside an MQTT broker.

This folder holds the public names, the command line, the remote client and the test kit. It may import
every other folder.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .runtime.errors import Code as Code
from .runtime.errors import FatalError as FatalError
from .runtime.errors import HandlerFailed as HandlerFailed
from .runtime.errors import Rejected as Rejected
from .runtime.errors import RunCancelled as RunCancelled
from .runtime.errors import RunFailed as RunFailed
from .runtime.errors import RunTimeout as RunTimeout
from .runtime.errors import SetupError as SetupError
from .runtime.errors import StepError as StepError
from .runtime.errors import StepTimeout as StepTimeout
from .runtime.errors import StoreError as StoreError
from .runtime.errors import TaskCrashed as TaskCrashed
from .runtime.errors import UnreadableValue as UnreadableValue
from .runtime.errors import UnstorableValue as UnstorableValue
from .runtime.errors import UsageError as UsageError
from .runtime.errors import WaitTimeout as WaitTimeout

if TYPE_CHECKING:
    from .asgi import asgi_app as asgi_app
    from .embedded import Engine as Engine
    from .interface import Handle as Handle
    from .interface import ResultTooLarge as ResultTooLarge
    from .interface import Unavailable as Unavailable
    from .interface import Workflows as Workflows
    from .remote import connect as connect
    from .remote.blocking import SyncHandle as SyncHandle
    from .remote.blocking import SyncWorkflows as SyncWorkflows
    from .remote.blocking import connect_sync as connect_sync
    from .runtime import add_step_fields as add_step_fields
    from .runtime.api.caller import CallerInfo as CallerInfo
    from .runtime.api.context import Context as Context
    from .runtime.api.cron import Cron as Cron
    from .runtime.api.inbox import Inbox as Inbox
    from .runtime.api.lifespan import Lifespan as Lifespan
    from .runtime.api.lifespan import lifespan as lifespan
    from .runtime.api.limit import Limit as Limit
    from .runtime.api.lock import HeldLock as HeldLock
    from .runtime.api.memo import Memo as Memo
    from .runtime.api.message import Message as Message
    from .runtime.api.retry import Retry as Retry
    from .runtime.api.run_trigger import RunTrigger as RunTrigger
    from .runtime.api.storable import storable as storable
    from .runtime.api.tables import Transaction as Transaction
    from .runtime.api.task import Task as Task
    from .runtime.api.task import task as task
    from .runtime.api.trigger import Trigger as Trigger
    from .runtime.api.workflow import Workflow as Workflow
    from .runtime.api.workflow import on_query as on_query
    from .runtime.api.workflow import on_signal as on_signal
    from .runtime.api.workflow import on_update as on_update
    from .runtime.model.records import Status as Status
    from .runtime.model.reruns import RerunPlan as RerunPlan
    from .runtime.settings import Settings as Settings
    from .topics.events import Event as Event
    from .topics.events import ResultEvent as ResultEvent
    from .topics.events import StateEvent as StateEvent
    from .topics.events import StepEvent as StepEvent
    from .topics.events import StreamEvent as StreamEvent
    from .topics.events import TurnEvent as TurnEvent

# These are imported on first use, so that a command that only talks to a server does not load the engine.
_HOMES = {
    ".asgi": ["asgi_app"],
    ".embedded": ["Engine"],
    ".interface": ["Handle", "ResultTooLarge", "Unavailable", "Workflows"],
    ".remote": ["connect"],
    ".remote.blocking": ["SyncHandle", "SyncWorkflows", "connect_sync"],
    ".runtime": ["add_step_fields"],
    ".runtime.api.caller": ["CallerInfo"],
    ".runtime.api.cron": ["Cron"],
    ".runtime.api.lock": ["HeldLock"],
    ".runtime.api.message": ["Message"],
    ".runtime.api.trigger": ["Trigger"],
    ".runtime.api.lifespan": ["Lifespan", "lifespan"],
    ".runtime.api.run_trigger": ["RunTrigger"],
    ".runtime.api.task": ["Task", "task"],
    ".runtime.api.limit": ["Limit"],
    ".runtime.api.memo": ["Memo"],
    ".runtime.api.retry": ["Retry"],
    ".runtime.api.storable": ["storable"],
    ".runtime.api.context": ["Context"],
    ".runtime.api.inbox": ["Inbox"],
    ".runtime.settings": ["Settings"],
    ".runtime.model.reruns": ["RerunPlan"],
    ".runtime.model.records": ["Status"],
    ".runtime.api.tables": ["Transaction"],
    ".runtime.api.workflow": ["Workflow", "on_query", "on_signal", "on_update"],
    ".topics.events": ["Event", "ResultEvent", "StateEvent", "StepEvent", "StreamEvent", "TurnEvent"],
}

# Recorded failures name their class, so these go by their public names, which will not move.
_ERRORS = [name for name, each in globals().items() if isinstance(each, type) and issubclass(each, Exception | Code)]
for _name in _ERRORS:
    globals()[_name].__module__ = __name__

if not TYPE_CHECKING:  # A type checker goes by the imports above, and would accept any name, misspelt or not.
    __all__ = sorted([*_ERRORS, *(name for names in _HOMES.values() for name in names)])

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(module, __name__), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
