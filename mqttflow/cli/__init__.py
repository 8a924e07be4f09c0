"""The `mqttflow` command: one module a command.

Every module is imported for any command, so each imports what is slow to load inside its function.
"""

import sys

import typer

from ..runtime.errors import SetupError
from .passwd import passwd
from .serve import serve

app = typer.Typer(
    help="Durable workflows inside an MQTT broker.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(serve)
app.command()(passwd)


def main() -> None:
    try:
        app()
    except SetupError as error:
        sys.exit(f"mqttflow: {error}")
