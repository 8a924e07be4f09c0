"""`mqttflow demo`: serves the triage example, kills the server under it, and leaves it up to play with."""

from __future__ import annotations

import asyncio
import json
import signal
from collections.abc import Sequence
from contextlib import aclosing, suppress
from importlib.resources import files
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..runtime.errors import SetupError
from .options import option

if TYPE_CHECKING:
    from ..interface import Handle, Workflows
    from ..testing import LocalServer
    from ..topics.events import StepEvent

QUESTIONS = {
    "t-1": "I forgot my password.",
    "t-2": "My thermostat plays music at night.",
    "t-3": "The lamp only works on Tuesdays.",
}


def _port(name: str, help: str) -> Any:
    return option(name, help, min=0, max=65535, metavar="PORT")


def demo(
    port: Annotated[int, _port("port", "The MQTT port; a free one if it is taken.")] = 1883,
    http_port: Annotated[int, _port("http_port", "The HTTP port, likewise.")] = 8080,
    stay: Annotated[bool, typer.Option("--stay/--exit", help="After the tour, stay up until Ctrl-C, or exit.")] = True,
) -> None:
    """Show a workflow that survives kill -9, on a temporary server that you can then try out."""
    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(_demo(port, http_port, stay))


async def _demo(port: int, http_port: int, stay: bool) -> None:
    from ..interface import Unavailable
    from ..testing import LocalServer

    if task := asyncio.current_task():  # So that the server, which is a process of its own, ends with us.
        for number in (signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    app = str(files("mqttflow.examples") / "triage.py")
    async with LocalServer(app, port=port, http_port=http_port) as server:
        typer.echo(f"Serving {app} on {server.url}")
        try:
            await _tour(server)
        except Unavailable as error:
            raise SetupError(f"{error}. The demo's server logged:\n{server.log}") from None
        if stay:
            _invite(server)
            while server.running:
                await asyncio.sleep(0.5)
            raise SetupError(f"the demo's server has stopped:\n{server.log}")


async def _tour(server: LocalServer) -> None:
    from .. import connect

    async with connect(server.url) as workflows:
        _heading("1. An easy ticket answers itself.")
        await _watch(await _triage(workflows, "t-1"))
        _heading("2. A hard one waits for a person.")
        before = await _watch(await _triage(workflows, "t-2"), until_waiting=True)
        await _triage(workflows, "t-3", quietly=True)

    _heading("3. kill -9 the server, and start it again.")
    server.kill()
    await server.start()

    async with connect(server.url) as workflows:
        _heading("4. The review arrives, and the run goes on where it was.")
        run, review = workflows.handle("t-2"), {"approved_response": "That is the alarm clock. We have turned it off."}
        _show("send", "workflows/t-2/signal/humanReview", json.dumps(review))
        await run.signal("humanReview", review)
        await run.result()
        steps = await _watch(run, seen=before)
    typer.echo("\nTimes that each step ran: " + ", ".join(f"{step.step} {step.attempt}" for step in steps))


async def _triage(workflows: Workflows, id: str, *, quietly: bool = False) -> Handle[Any]:
    await (await workflows.start("FileTicket", {"ticket_id": id, "text": QUESTIONS[id]})).result()
    if not quietly:
        _show("send", f"workflows/TriageSupportTicket/start/{id}", json.dumps({"ticket_id": id}))
    return await workflows.start("TriageSupportTicket", {"ticket_id": id}, id=id)


async def _watch(run: Handle[Any], *, until_waiting: bool = False, seen: Sequence[StepEvent] = ()) -> list[StepEvent]:
    """Show the run's events, and return its completed steps."""
    from ..topics.events import ResultEvent, StateEvent, StepEvent, StreamEvent

    steps = []
    async with aclosing(run.subscribe()) as events:
        async for event in events:
            if isinstance(event, StreamEvent):
                continue
            topic = f"workflows/{event.subtopic}"
            if isinstance(event, StepEvent) and event.status == "completed":
                steps.append(event)
                _show("event", topic, "kept from before the kill" if event in seen else event.status)
            elif isinstance(event, ResultEvent):
                _show("event", topic, json.dumps(event.result))
            elif until_waiting and isinstance(event, StateEvent) and event.status == "waiting":
                _show("event", topic, f"waiting for {event.waiting_for[0].name}")
                break
    return steps


def _invite(server: LocalServer) -> None:
    at = f"-h {server.host} -p {server.port}"
    _heading("Your turn: ticket t-3 is waiting for its review. In other terminals:")
    typer.echo(f"""
  mosquitto_sub {at} -v -t 'workflows/t-3/events/#'
  mosquitto_pub {at} -q 1 -t workflows/t-3/signal/humanReview -m '{{"approved_response": "Try Wednesday."}}'

The dashboard is at http://{server.host}:{server.http_port}/
Ctrl-C stops the server and deletes its data.""")


def _heading(text: str) -> None:
    typer.secho(f"\n{text}", bold=True)


def _show(direction: str, topic: str, text: str) -> None:
    typer.echo(f"  {direction:5}  {typer.style(f'{topic:44}', fg='cyan')}  {text}")
