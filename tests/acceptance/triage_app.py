"""The triage example, with a log of its steps. Once, the step named by DIE_IN kills the server as it ends."""

import os
import signal
from functools import wraps
from pathlib import Path

from examples import triage
from examples.triage import FileTicket, TriageSupportTicket

__all__ = ["FileTicket", "TriageSupportTicket"]


def logged(step):
    @wraps(step)
    def body(*args):
        result = step(*args)
        with Path("steps.log").open("a") as log:
            print(step.__name__, file=log)
        if os.environ["DIE_IN"] == step.__name__ and not Path("died").exists():
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    return body


for name in ("load_ticket", "draft", "resolve"):
    setattr(triage, name, logged(getattr(triage, name)))
