"""The queues of `Limit` and `ctx.throttle`, as the store has them."""

from ..runtime import identity_key
from ..runtime.model.queues import Allowance
from ..topics.events import Part
from .call import MOST_PAGE_ITEMS, HttpCall
from .problems import HttpCode, HttpError
from .rights import LIMITS


class ShownRate(Part):
    count: int
    seconds: float


class ShownLimit(Part):
    name: str
    workflow: str | None  # None for a throttle.
    concurrency: int | None
    rate: ShownRate | None
    running: int
    waiting: int


class LimitPage(Part):
    limits: list[ShownLimit]
    cursor: str | None


async def page(call: HttpCall) -> LimitPage:
    await call.rights.require_read(LIMITS)
    limit, least = call.limit, call.number("min_waiting") or 0
    try:
        after = bytes.fromhex(call.query.get("cursor", "")) or None
    except ValueError:
        raise HttpError(HttpCode.BAD_REQUEST, "the cursor must be one that the page before gave") from None
    scanned = MOST_PAGE_ITEMS + 1 if least else limit + 1
    rows = await call.site.store.rows(Allowance, after=after, limit=scanned)
    found = [row for row in rows if row.waiting >= least]
    last = found[limit - 1] if len(found) > limit else rows[-1] if len(rows) == scanned else None
    return LimitPage([_shown(row) for row in found[:limit]], identity_key(last.identity).hex() if last else None)


def _shown(row: Allowance) -> ShownLimit:
    rate = ShownRate(row.rate.count, row.rate.period / 1e6) if row.rate else None
    return ShownLimit(row.name, row.workflow, row.concurrency, rate, row.holders, row.waiting)
