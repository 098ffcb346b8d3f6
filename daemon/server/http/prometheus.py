"""Prometheus metrics."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from habitd.daemon.evaluation.online import RECENT
from habitd.daemon.server.app import Core
from habitd.store.experience import Task

BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
OUTCOMES = ("promoted", "refused", "rolled back", "erased", "failed")
UPSTREAM_GAUGES = {
    "local_ratio": "The share of recent requests that were answered locally.",
    "audited_error_ratio": "The mean loss of the recent audits.",
    "audits": "The recent audits.",
    "max_error_ratio": "The bound on the error of local answers.",
    "saved_seconds": "Callers' waiting that local answers saved, by estimate.",
    "saved_tokens": "Upstream's tokens that local answers saved, by estimate.",
    "saved_money": "What local answers saved, by estimate.",
}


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
        families += _upstream({n: one for n in core.agents if (one := core.cascades.describe(n))})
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


def _upstream(summaries: Mapping[str, Mapping[str, Any]]) -> list[Metric]:
    """From each agent's `upstream` entry of the status. What is not known yet has no sample."""
    requests = CounterMetricFamily("habitd_upstream_requests", "By way.", labels=["agent", "way"])
    gauges = {
        name: GaugeMetricFamily(f"habitd_upstream_{name}", about, labels=["agent"])
        for name, about in UPSTREAM_GAUGES.items()
    }
    for agent, one in summaries.items():
        for way, count in one["requests"].items():
            requests.add_metric([agent, way], count)
        values = {
            "local_ratio": one["local_share"],
            "audited_error_ratio": one["audited_error"],
            "audits": one["audited"],
            "max_error_ratio": one["max_error"],
            "saved_seconds": one["saved"]["seconds"],
            "saved_tokens": one["saved"]["tokens"],
            "saved_money": one["saved"]["money"] if one["spent"]["money"] else None,
        }
        for name, value in values.items():
            if value is not None:
                gauges[name].add_metric([agent], value)
    return [requests, *gauges.values()] if summaries else []
