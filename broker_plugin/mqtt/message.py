"""A message on its way through the broker."""

import msgspec

from ...packets.message_properties import read_application_properties
from ...runtime.model.records import Caller, MessageProperties

EVENT_QOS = 1  # Of what the engine publishes.


class ApplicationMessage(msgspec.Struct, array_like=True, gc=False):
    topic: str
    payload: bytes
    qos: int
    expires_at: int | None = None  # On the engine's steady clock.
    from_workflow: bool = False
    fleeting: bool = False  # If retained, it would be untrue after a restart, so it is never stored.
    properties: bytes = b""  # Those of MQTT 5 that are passed on unchanged.
    reply_only_to: Caller | None = None  # The sender, if it may not publish on the message's Response Topic.

    @property
    def size(self) -> int:
        return len(self.topic) + len(self.payload) + len(self.properties)

    def read_properties(self) -> MessageProperties | None:
        if not self.properties:
            return None
        return MessageProperties(*read_application_properties(self.properties), self.reply_only_to)


def expiry_time(now: int, seconds: int) -> int:
    """With an interval of 0, a message still reaches the clients that can take it at once."""
    return now + (seconds * 10**6 or 100_000)
