"""Prometheus metrics."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from prometheus_client import Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from habitd.daemon.evaluation.online import RECENT
from habitd.daemon.server.app import Core
from habitd.store.experience import Task

BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
OUTCOMES = ("promoted", "refused", "rolled back", "erased", "failed")


@dataclass
class _Page:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


class Metrics:
    def __init__(self, core: Core, health: Callable[[], list[str]]) -> None:
        self._core, self._health = core, health
        about = "From a task's receipt to its answer."
        self._latency = Histogram(
            "habitd_task_seconds", about, ["agent"], registry=None, buckets=BUCKETS
        )
        for name in core.agents:
            self._latency.labels(name)
        self._process = ProcessCollector(registry=None)
        for worker in core.workers.values():
            worker.on_answer = self._observe

    async def page(self, sees: Callable[[str], bool]) -> bytes:
        core = self._core

        def gauge(name: str, about: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"habitd_{name}", about, labels=["agent"])

        queue = gauge("queue_tasks", "Tasks that wait for an answer.")
        accuracy = gauge("accuracy_ratio", f"The mean reward of the last {RECENT} graded answers.")
        running = gauge("cycle_running", "Whether a cycle is under way.")
        ended = GaugeMetricFamily("habitd_cycles", "By outcome.", labels=["agent", "outcome"])
        for name, agent in core.agents.items():
            queue.add_metric([name], core.reader.queued(name))
            if (share := await core.accuracy.accuracy(agent)) is not None:
                accuracy.add_metric([name], share)
            running.add_metric([name], core.scheduler.busy_with() == name)
            outcomes = core.reader.cycles.outcomes(name)
            for outcome in OUTCOMES:
                ended.add_metric([name, outcome], outcomes.get(outcome, 0))
        families = [queue, *self._latency.collect(), accuracy, running, ended]
        for family in families:
            family.samples = [one for one in family.samples if sees(one.labels["agent"])]
        families += [
            GaugeMetricFamily("habitd_problems", "As /health lists.", len(self._health())),
            CounterMetricFamily("habitd_events", "In the log.", core.log.head.seq),
            *self._process.collect(),
        ]
        return generate_latest(_Page(families))

    def _observe(self, task: Task) -> None:
        waited = time.time() - self._core.reader.logged_at(task.seq)
        self._latency.labels(task.agent).observe(max(waited, 0))
