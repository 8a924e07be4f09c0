"""The `mqttflow` command. `api` talks to a server, `terminal` and `phrases` print, and the rest are commands.

Every module is imported for any command, so each imports what is slow to load inside its function.
"""

import io
import sys

import typer

from ..runtime.errors import SetupError
from ..runtime.names import printable
from .check import check
from .demo import demo
from .exits import Exit, Failure
from .following import watch
from .listing import list_runs, rejected
from .migrate import migrate
from .passwd import passwd
from .sending import cancel, resume, signal, start
from .serve import serve
from .show import show
from .terminal import note, print_json
from .upkeep import backup, compact, verify

app = typer.Typer(
    help="Durable workflows inside an MQTT broker.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _panel, _commands in {
    "Serving": (serve, demo, check, passwd),
    "Runs": (start, signal, cancel, resume, show, watch, list_runs, rejected),
    "The store": (backup, compact, verify, migrate),
}.items():
    for _command in _commands:
        app.command("list" if _command is list_runs else None, rich_help_panel=_panel)(_command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal that is not UTF-8 must not end the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except SetupError as error:
        sys.exit("\n".join(map(printable, f"mqttflow: {error}".splitlines())))
    except Failure as failure:
        if "--json" in sys.argv and failure.exit not in (Exit.RUN_FAILED, Exit.RUN_CANCELLED):
            print_json({"code": failure.code, "message": str(failure)})
        note(f"mqttflow: {failure}")
        sys.exit(failure.exit)
