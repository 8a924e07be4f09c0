"""Keeps the request of an update, a query or a `run` open until its reply."""

import asyncio
from typing import Any

from msgspec import Raw
from starlette.responses import Response

from ..runtime.model.messages import Accepted, Query
from ..runtime.model.requests import ReplyBody
from ..topics.events import ReplyError
from ..topics.replies import RepliedCommand
from .call import HttpCall, answer
from .intake import command_is_in
from .problems import MEDIA_TYPE, HttpCode, HttpError, Problem

UNWATCHED_SECONDS = 0.05  # Most replies come sooner, and watching the connection costs four tasks.


class FailedReply(Problem):
    """The handler has raised, or the run has failed or been cancelled."""

    error: ReplyError


async def await_reply(call: HttpCall, command: RepliedCommand) -> Response | Accepted:
    """`Accepted` if the caller's `wait` is over first, or the server stops."""
    seconds = call.wait_seconds if "wait" in call.query else None
    accepted: asyncio.Future[Accepted] = asyncio.get_running_loop().create_future()
    accepted.add_done_callback(lambda _: command_is_in(call.scope))
    reply = asyncio.create_task(call.site.service.replies.request(command, accepted))

    async def wait() -> None:
        either: list[asyncio.Future[Any]] = [reply, accepted]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([reply], timeout=seconds)

    try:
        await asyncio.wait([reply], timeout=UNWATCHED_SECONDS)
        if not reply.done():
            await call.while_connected(wait())
        if reply.done():
            return _response(reply.result())
    finally:
        reply.cancel()
    if accepted.done() and not isinstance(command, Query):
        return accepted.result()
    raise HttpError(HttpCode.UNAVAILABLE, "the server is stopping; the command may or may not act")


def _response(body: ReplyBody) -> Response:
    if (error := body.error) is None:
        return answer(Raw(body.to_json()))
    if rejected := body.rejection:
        raise rejected
    detail, shown = f"{error.type}: {error.message}", ReplyError(error.type, error.message)
    response = answer(FailedReply("Unprocessable Content", 422, "failed", detail, shown), 422)
    response.headers["content-type"] = MEDIA_TYPE
    return response
