"""Updates, and starts whose reply is the run's result. Both leave an `OpenRequest` in the run's record."""

from __future__ import annotations

from dataclasses import dataclass

from blake3 import blake3

from ..commit.participant import Handlers, Participant
from ..errors import Code, Rejected
from ..model.entries import Updated
from ..model.messages import Accepted, Invoke, Update
from ..model.names import check_sent
from ..model.records import Run
from ..model.requests import RUN, OpenRequest, ReplyBody, update_subject
from ..model.rows import StoredReply
from ..runs.cache import LoadedRun
from ..runs.commands import Commands, check_still_reading, check_unfinished
from ..runs.component import RunComponent
from ..runs.replying import result_reply
from ..values.arguments import stored_hash

MAX_OPEN_REQUESTS = 1000
MAX_RESPONSE_TOPICS = 64  # For one reply. Past it the oldest is dropped, whose caller is the likeliest to have gone.
MAX_RESPONSE_ADDRESS_BYTES = 1024


@dataclass(eq=False)
class Updates(RunComponent, Participant):
    _commands: Commands

    def handlers(self) -> Handlers:
        return {Update: self._commands.answering(self._update), Invoke: self._commands.answering(self._invoke)}

    async def is_taken(self, id: str, subject: str) -> bool:
        """Whether the reply topic belongs to a command that was accepted. The run may be on another node."""
        if (loaded := await self._runs.resolve(id)) is None:
            return False
        return subject == RUN or await self._earlier(loaded.run, subject) is not None

    async def _update(self, update: Update) -> Accepted:
        check_sent(update.name, "the update's name")
        if update.key is not None:
            check_sent(update.key, "the update's key")
        _check_address(update)
        loaded, commits = await self._commands.find(update.id), self._commits
        run = loaded.run
        subject = update_subject(update.name, update.key, update.token or f"{run.serial}.{run.entries}")
        # Another node can miss the change that holds a reply, and then repeats the command with its token.
        is_stored = update.key is not None or (update.token is not None and commits.store.remote)
        if is_stored and (earlier := await self._earlier(run, subject)):
            return self._repeat(loaded, update, subject, *earlier)
        check_unfinished(run, "take an update")
        value = self._read(run, update)
        loaded = await self._commands.up_to_date(loaded, update.arrived_after)
        check_still_reading(loaded, "take an update")
        run = loaded.run
        prints = (_as_sent(update), self._as_validated(value)) if is_stored else ()
        self._open(loaded, OpenRequest(subject, update.id, update.reply_to, prints))
        kept = self._runs.change(loaded).keep(value)
        entry = Updated(commits.wall, commits.steady, run.attempt, update.name, kept, update.caller, subject=subject)
        self._driver.record(loaded, entry, update.arrived_after)
        return Accepted(run.id)

    async def _earlier(self, run: Run, subject: str) -> tuple[tuple[bytes, ...], ReplyBody | None] | None:
        """The fingerprints of an update that the run has taken, and its reply if it has one yet."""
        for each in run.requests:
            if each.subject == subject:
                return each.fingerprints, None
        stored = await self._commits.row(StoredReply, run.id, subject) if run.has_stored_replies else None
        return (stored.fingerprints, stored.body) if stored else None

    def _repeat(
        self, loaded: LoadedRun, update: Update, subject: str, prints: tuple[bytes, ...], body: ReplyBody | None
    ) -> Accepted:
        run = loaded.run
        if _as_sent(update) != prints[0] and self._as_validated(self._read(run, update)) != prints[1]:
            raise Rejected(Code.CONFLICT, f"run {run.id} has had an update with this key and another value")
        if body is None:
            self._open(loaded, OpenRequest(subject, update.id, update.reply_to, prints))
        return Accepted(run.id, duplicate=True, reply=body)

    def _read(self, run: Run, update: Update) -> bytes:
        return (
            self._runner.definitions[run.workflow].update(update.name).value.read(update.payload, self._runner.limits)
        )

    def _as_validated(self, value: bytes) -> bytes:
        return stored_hash(value)[:12]

    async def _invoke(self, invoke: Invoke) -> Accepted:
        _check_address(invoke)
        request = OpenRequest(RUN, invoke.id, invoke.reply_to)
        may_read = invoke.reply_to is None or invoke.reply_to.may_read_run
        if not may_read and (existing := await self._runs.find(invoke.id)) and request not in existing.run.requests:
            raise Rejected(Code.CONFLICT, f"run {invoke.id} exists, and this client may not read its reply")
        accepted = await self._commands.start(invoke)
        loaded = await self._runs.find(invoke.id)
        assert loaded is not None
        if loaded.run.ended is None:
            self._open(loaded, request)
            return accepted
        return accepted._replace(reply=result_reply(loaded.run, await self._runs.result(loaded)))

    def _open(self, loaded: LoadedRun, request: OpenRequest) -> None:
        run = loaded.run
        if request in run.requests:
            return
        others = [each for each in run.requests if each.subject == request.subject and _has_response_topic(each)]
        dropped = others[0] if len(others) >= MAX_RESPONSE_TOPICS and _has_response_topic(request) else None
        if dropped is None and len(run.requests) >= MAX_OPEN_REQUESTS:
            raise Rejected(
                Code.TOO_LARGE,
                f"run {run.id} has {MAX_OPEN_REQUESTS:,} open requests, which is the limit; ask again later",
            )
        self._runs.change(loaded)
        run.requests = (*(each for each in run.requests if each is not dropped), request)


def _as_sent(update: Update) -> bytes:
    """Validation may fill in a fresh default, so the same bytes can give another value."""
    return blake3(update.payload.format.encode() + update.payload.data).digest(12)


def _has_response_topic(request: OpenRequest) -> bool:
    return request.reply_to is not None and request.reply_to.response_topic is not None


def _check_address(command: Update | Invoke) -> None:
    """Bound the reply's address, which is written with each change to the run until the reply."""
    to = command.reply_to
    if to and len(to.response_topic or "") + len(to.correlation_data or b"") > MAX_RESPONSE_ADDRESS_BYTES:
        raise Rejected(
            Code.TOO_LARGE,
            f"the Response Topic and the Correlation Data may have {MAX_RESPONSE_ADDRESS_BYTES:,} bytes together",
        )
