"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..runtime.durations import to_microseconds

AppArgument = Annotated[str, typer.Argument(help="A .py file, a folder or a module name.", envvar="MQTTFLOW_APP")]
RunId = Annotated[str, typer.Argument(metavar="ID", help="The run's id.")]
ServerOption = Annotated[
    str, typer.Option("--server", "-s", envvar="MQTTFLOW_SERVER", metavar="URL", help="The server's HTTP address.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, one document a line.")]
File = Annotated[
    Path | None, typer.Option("--file", "-f", metavar="PATH", help="Read it from this file; - is standard input.")
]
TagOption = Annotated[
    list[str] | None, typer.Option("--tag", metavar="NAME:VALUE", help="A tag of the run. Repeat it for more.")
]
WaitOption = Annotated[bool, typer.Option("--wait", "-w", help="Wait for the run's end, and print its result.")]


def option(name: str, help: str | None = None, variable: str | None = None, **more: Any) -> Any:
    """The option `--some-name`, which the variable `MQTTFLOW_SOME_NAME` can also give."""
    return typer.Option(f"--{name.replace('_', '-')}", help=help, envvar=f"MQTTFLOW_{variable or name.upper()}", **more)


def _seconds(text: str) -> float:
    try:
        return to_microseconds(text) / 1e6
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


TimeoutOption = Annotated[
    float | None,
    typer.Option(parser=_seconds, metavar="DURATION", help="Wait this long at most, such as 30s. The run goes on."),
]
