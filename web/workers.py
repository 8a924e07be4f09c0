"""Task queues, with their remote workers and their load."""

from datetime import datetime

from ..runtime.durations import to_datetime
from ..topics.events import Part
from .call import HttpCall
from .rights import WORKERS


class ShownWorker(Part):
    name: str
    slots: int
    running: int
    since: datetime


class ShownQueue(Part):
    name: str
    waiting: int
    running: int
    workers: list[ShownWorker]


class QueueList(Part):
    queues: list[ShownQueue]


async def queues(call: HttpCall) -> QueueList:
    await call.rights.require_read(WORKERS)
    shown = []
    for queue in await call.site.runtime.tasks.load():
        workers = [ShownWorker(each.id, each.capacity, each.running, to_datetime(each.since)) for each in queue.workers]
        shown.append(ShownQueue(queue.name, queue.waiting, queue.running, workers))
    return QueueList(shown)
