"""The figures in Prometheus' text format. No label takes its value from a client."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from ...runtime.api.task import remote_queues
from ...runtime.model.queues import QueueTotals
from ...runtime.model.records import LockRequest, Status
from ...runtime.model.tasks import QueueLoad
from .figures import Figures, Histogram

MEDIA_TYPE = "text/plain; version=0.0.4"

Samples = Iterable[tuple[object, ...]]  # The labels' values, and then the number.


@dataclass
class _Scrape:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


async def render(figures: Figures) -> bytes:
    runtime = figures.runtime
    stored = await runtime.store.counts()
    locks = _lock_metrics(figures, await runtime.store.rows(LockRequest))
    queues = _queue_metrics(await runtime.store.rows(QueueTotals))
    tasks = _task_metrics(await runtime.tasks.load())
    process = ProcessCollector(registry=None).collect()
    return generate_latest(_Scrape([*_metrics(figures, stored), *locks, *queues, *tasks, *process]))


def _metrics(figures: Figures, stored: Mapping[tuple[str, Status], int]) -> Iterator[Metric]:
    runtime, tallies = figures.runtime, figures.workflows.items()
    runs = {(name, status): 0 for name in runtime.definitions for status in Status} | dict(stored)
    endings = (Status.COMPLETED, Status.FAILED, Status.CANCELLED)
    yield _family("runs", "Runs in the store.", "workflow status", ((*key, n) for key, n in runs.items()))
    yield _family("runs_started_total", "Runs started.", "workflow", ((name, t.started) for name, t in tallies))
    ended = ((name, status, t.ended[status]) for name, t in tallies for status in endings)
    yield _family("runs_ended_total", "Runs that ended.", "workflow status", ended)
    yield _family("turns_total", "Turns that ended.", "workflow", ((name, t.turns) for name, t in tallies))
    steps = (
        (name, kind, status, n)
        for name, t in tallies
        for status, by_kind in (("completed", t.completed), ("failed", t.failed), ("cancelled", t.cancelled))
        for kind, n in by_kind.items()
    )
    yield _family("steps_total", "Steps that ended.", "workflow kind status", steps)
    retries = ((name, t.retries) for name, t in tallies)
    yield _family("step_retries_total", "Attempts that failed and get another.", "workflow", retries)
    costs = ((name, unit, amount) for name, t in tallies for unit, amount in t.cost.items())
    yield _family("cost_total", "What steps reported with memo.cost().", "workflow name", costs)
    refused = ((code, count + figures.runtime.rejection_counts[code]) for code, count in figures.rejections.items())
    yield _family("rejections_total", "Commands and requests refused.", "code", refused)
    yield _histogram("commit_seconds", "The time that a commit took.", figures.commit_seconds)
    yield _histogram("commit_messages", "Messages that shared a commit.", figures.batch_size)
    yield _histogram("timer_lag_seconds", "How late a timer woke its run.", figures.timer_lag_seconds)
    yield _family("runs_in_memory", "Runs that need no replay to go on.", "", [(runtime.runs_in_memory,)])
    watched = ((*key, n) for key, n in runtime.watch_counts().items())
    yield _family("watched_topics", "Topics that held_for and silent_for remember.", "workflow state", watched)
    yield _family("store_failing", "1 while the store cannot commit.", "", [(runtime.failure is not None,)])
    requests = (
        (method, route.replace(":path", ""), status, n) for (method, route, status), n in figures.requests.items()
    )
    yield _family("http_requests_total", "HTTP requests answered.", "method route status", requests)
    yield _family("http_streams", "Open event streams and WebSockets.", "kind", figures.streams.items())
    for reading in figures.transport():
        yield _family(reading.name, reading.meaning, "", [(reading.value,)])


def _lock_metrics(figures: Figures, requests: list[LockRequest]) -> Iterator[Metric]:
    """Lock metrics are labelled by workflow, because code can invent any number of lock names."""
    counts = Counter((request.workflow, request.granted) for request in requests)
    names = sorted({*figures.workflows, *(name for name, _ in counts)})
    yield _family("lock_holders", "Lock slots that are held.", "workflow", ((n, counts[n, True]) for n in names))
    yield _family("lock_waiters", "Requests in lock queues.", "workflow", ((n, counts[n, False]) for n in names))
    waits = HistogramMetricFamily("mqttflow_lock_wait_seconds", "How long a lock took to get.", labels=["workflow"])
    for name, tally in figures.workflows.items():
        if any((histogram := tally.lock_wait_seconds).counts):
            waits.add_metric([name], _buckets(histogram), histogram.sum)
    yield waits


def _queue_metrics(totals: list[QueueTotals]) -> Iterator[Metric]:
    """These are stored, so each node of a cluster shows the whole."""
    labels = "workflow kind"
    waiting = ((t.workflow, t.kind, t.waiting) for t in totals)
    yield _family("queue_length", "Runs that wait under a Limit, and calls of ctx.throttle.", labels, waiting)
    admitted = ((t.workflow, t.kind, t.admitted) for t in totals)
    yield _family("queue_admitted_total", "Those let through, at once or after a wait.", labels, admitted)
    waited = ((t.workflow, t.kind, t.waited / 1e6) for t in totals)
    yield _family("queue_wait_seconds_total", "How long those had waited, in all.", labels, waited)


def _task_metrics(loads: list[QueueLoad]) -> Iterator[Metric]:
    """A worker can name any queue, so one that has no attempt and is not in our code counts as `other`."""
    declared = remote_queues()
    totals: dict[str, Counter[str]] = {name: Counter() for name in sorted(declared)}
    for load in loads:
        name = load.name if load.name in declared or load.waiting or load.running else "other"
        slots = sum(worker.capacity for worker in load.workers)
        total = totals.setdefault(name, Counter())
        total.update(
            tasks_waiting=load.waiting, tasks_running=load.running, workers=len(load.workers), worker_slots=slots
        )
    for metric, meaning in (
        ("tasks_waiting", "Attempts that wait for a worker."),
        ("tasks_running", "Attempts that workers hold."),
        ("workers", "Remote workers."),
        ("worker_slots", "How many attempts those can take at once."),
    ):
        yield _family(metric, meaning, "queue", ((name, total[metric]) for name, total in totals.items()))


def _family(name: str, meaning: str, labels: str, samples: Samples) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"mqttflow_{name}", meaning, labels=labels.split())
    for *values, number in samples:
        assert isinstance(number, int | float)
        family.add_metric([str(value) for value in values], number)
    return family


def _histogram(name: str, meaning: str, histogram: Histogram) -> Metric:
    return HistogramMetricFamily(f"mqttflow_{name}", meaning, buckets=_buckets(histogram), sum_value=histogram.sum)


def _buckets(histogram: Histogram) -> list[tuple[str, int]]:
    bounds = [*(str(float(bound)) for bound in histogram.bounds), "+Inf"]
    return list(zip(bounds, accumulate(histogram.counts), strict=True))
