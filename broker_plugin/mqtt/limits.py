"""What clients may cost the broker."""

from dataclasses import dataclass, fields

from ...runtime.errors import SetupError
from ...runtime.settings import MIB

# Sent to a client and not yet acknowledged by it.
WINDOW_MESSAGES = 512
WINDOW_BYTES = 8 * MIB

# Read from a client and still waiting for the ACL or the disk. Past either, its socket is not read.
PENDING_MESSAGES = 2048
PENDING_BYTES = 8 * MIB

# The same from all clients, also those that have left. Past either, a failing store is offered no more.
BACKLOG_MESSAGES = 50_000
BACKLOG_BYTES = 64 * MIB

# Acknowledgements for a client that sends but never reads. Past this, it is disconnected.
UNREAD_REPLY_BYTES = 4 * MIB

FILTERS_PER_PACKET = 10_000
TOPIC_LEVELS = 200  # A level is one byte on the wire, and a few hundred in a tree of topics or filters.
CLOSING_SECONDS = 5


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_queued_messages: int = 100_000
    max_queued_bytes: int = 32 * MIB
    max_subscriptions: int = 100_000
    max_sessions: int = 100_000  # Persistent ones.
    max_retained_bytes: int = 256 * MIB
    connect_timeout: float = 10

    def __post_init__(self) -> None:
        for field in fields(Limits):
            if not (value := getattr(self, field.name)) > 0:
                raise SetupError(f"{field.name} is {value}, and must be more than 0")
