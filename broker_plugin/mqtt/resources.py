"""The part of `MqttBroker` that its sessions need."""

from collections.abc import Callable
from dataclasses import dataclass

from ...topics.access import Access
from ...topics.service import Service
from .limits import Limits
from .observer import Observer
from .retained import RetainedMessages
from .session_store import SessionStore


@dataclass(slots=True, eq=False)
class Resources:
    service: Service
    access: Access
    observer: Observer
    limits: Limits
    store: SessionStore
    retained: RetainedMessages
    now: Callable[[], int]
    last_body: int = 0  # The highest key in `Space.BODIES`.
    dropped_messages: int = 0
