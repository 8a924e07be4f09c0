"""Durable workflows inside an MQTT broker.

This folder holds the public names, the command line, the remote client and the test kit. It may import
every other folder.
"""

from .embedded import Engine
from .interface import Handle, Workflows
from .runtime.cron import Cron
from .runtime.devices.message import Message
from .runtime.devices.trigger import Trigger
from .runtime.errors import (
    Code,
    FatalError,
    Rejected,
    RunCancelled,
    RunFailed,
    RunTimeout,
    SetupError,
    StepError,
    StepTimeout,
    StoreError,
    UnstorableValue,
    UsageError,
    WaitTimeout,
)
from .runtime.memo import Memo
from .runtime.retry import Retry
from .runtime.run.context import Context
from .runtime.run.inbox import Inbox
from .runtime.settings import Settings
from .runtime.store.records import Status
from .runtime.tables import Transaction
from .runtime.workflow import Workflow, on_signal
from .topics.events import Event, ResultEvent, StateEvent, StepEvent, TurnEvent

__all__ = [
    "Code",
    "Context",
    "Cron",
    "Engine",
    "Event",
    "FatalError",
    "Handle",
    "Inbox",
    "Memo",
    "Message",
    "Rejected",
    "ResultEvent",
    "Retry",
    "RunCancelled",
    "RunFailed",
    "RunTimeout",
    "Settings",
    "SetupError",
    "StateEvent",
    "Status",
    "StepError",
    "StepEvent",
    "StepTimeout",
    "StoreError",
    "Transaction",
    "Trigger",
    "TurnEvent",
    "UnstorableValue",
    "UsageError",
    "WaitTimeout",
    "Workflow",
    "Workflows",
    "on_signal",
]

# Recorded failures name their class, so these go by their public names, which will not move.
for _name in __all__:
    if isinstance(_public := globals()[_name], type) and issubclass(_public, Exception | Code):
        _public.__module__ = __name__
