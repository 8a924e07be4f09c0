"""A ledger that takes updates and queries while it continues as new and ends. Each accepted update gets one answer."""

import asyncio
from collections import defaultdict
from functools import partial
from itertools import dropwhile

from mqttflow import on_query, on_update

from .scenario import PAUSES, Observed, Scenario, work

STYLES = ("plain", "step", "sleep", "raise")


class Ledger(Observed):
    def __init__(self):
        self.lines = []

    @on_update("write")
    async def write(self, order: tuple[int, str, float]):
        n, style, pause = order
        self.lines.append(n)
        place = len(self.lines) - 1
        self.observe(n, place)
        if style == "step":
            await self.ctx.step("file", work, pause)
        elif style == "sleep":
            await self.ctx.sleep(pause)
        elif style == "raise":
            raise ValueError(place)
        return place

    @on_query("lines")
    def read(self, meddles: bool):
        if meddles:
            self.lines.append(-1)
        return self.lines

    async def run(self, ctx):
        self.lines, lives = ctx.input
        await self.follow_deployment()
        await ctx.sleep(lives[0])
        if lives[1:]:
            ctx.continue_as_new([self.lines, lives[1:]])
        return self.lines


class Requests(Scenario):
    workflows = (Ledger,)

    def __init__(self, world):
        super().__init__(world)
        self._replies = defaultdict(list)
        self._accepted = set()
        self._seen_before = {}  # By query: the updates that had been answered when it was sent.
        world.reply_readers.append(lambda subject, reply: self._replies[subject].append(reply))

    async def play(self):
        lives = [self.rng.choice([0.02, 0.3, 2]) for _ in range(self.rng.randint(1, 4))]
        await self.world.command("Ledger/run/ledger", [[], lives], partial(self._accepted.add, "run"))
        await asyncio.gather(*map(self._client, range(self.rng.randint(2, 8))), self.maybe_cancel("ledger"))

    async def _client(self, n):
        rng, subject = self.rng, f"update/write/{n}"
        order = [n, rng.choice(STYLES), rng.choice(PAUSES)]
        for repeat in range(rng.choice([1, 1, 2])):
            await asyncio.sleep(rng.choice(PAUSES) * rng.random())
            await self.world.command(f"ledger/{subject}", order, partial(self._accepted.add, subject))
            await asyncio.sleep(rng.choice(PAUSES))
            self._seen_before[query := f"query/lines/{n}-{repeat}"] = set(self._places())
            await self.world.command(f"ledger/{query}", rng.random() < 0.3)

    def _places(self):
        """Where the answered updates have said that their lines are."""
        return {
            int(subject.rpartition("/")[2]): reply["result"]
            for subject, replies in self._replies.items()
            for reply in replies
            if subject.startswith("update") and "result" in reply
        }

    def audit(self):
        check, result = self.oracle.check, self.oracle.results.get("ledger", {}).get("result")
        for subject in self._accepted:
            replies = list(dropwhile(_is_refusal, self._replies[subject]))  # A repeat of a refused one may be accepted.
            check(replies, f"never answered: {subject}")
            check(all(each == replies[0] for each in replies), f"{subject} got different answers: {replies}")
        check(result is None or self._replies["run"][:1] in ([], [{"result": result}]), "the run's reply is wrong")
        views = [
            (each, reply["result"]) for each in self._seen_before for reply in self._replies[each] if "result" in reply
        ]
        longest = max([result or [], *(lines for _, lines in views)], key=len)
        check(len(set(longest)) == len(longest) and -1 not in longest, f"acted twice, or a query did: {longest}")
        for query, lines in views:
            check(lines == longest[: len(lines)], f"{query} saw {lines}, which did not last: {longest}")
            check(self._seen_before[query] <= set(lines), f"{query} saw {lines}, without an answered update")
        for n, place in self._places().items():
            check(
                longest[place : place + 1] in ([n], [] if result is None else [n]), f"{n} is not at {place}: {longest}"
            )


def _is_refusal(reply):
    return "is ending, so it cannot take" in reply.get("error", {}).get("message", "")
