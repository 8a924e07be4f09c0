"""How a run's code ended."""

from msgspec import Struct

from ..model.transitions import Transition
from ..values.failures import Failure


class Outcome(Struct):
    ending: Transition
    value: bytes | None = None  # The run's result, or the input with which it continues as new.
    error: Failure | None = None
    blocks: bool = False  # By `on_error`.


class StepTraceback(Exception):
    """The cause of a step's exception as `run` meets it: the recorded text of where it was raised."""

    __module__ = "mqttflow"

    def __str__(self) -> str:
        return f"\n{self.args[0].rstrip()}"
