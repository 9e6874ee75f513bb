"""A status in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from common.rpc.wrong_logins import WRONG_LOGINS
from evolver.reporting.status import Status

_RUN_GAUGES = {
    "eval_return": "The latest evaluation of the leading member",
    "best_return": "The best checkpoint's evaluation",
    "rating": "In self-play, the best snapshot's rating, or the lowest of several policies' best",
    "generation": "Generations so far",
    "replay_fill": "The share of replay's capacity in use",
}


class _StatusCollector(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        """Gives each name once, since Prometheus drops a whole scrape for a duplicate. The run's own come first."""
        taken = {f"covey_{name}" for name in _RUN_GAUGES}  # also while they have no value
        for metric in self._own_metrics():
            taken.update((metric.name, *(sample.name for sample in metric.samples)))
            yield metric
        for name, total in ({WRONG_LOGINS: 0.0} | self._status.run.counters).items():
            metric = CounterMetricFamily(f"covey_{name}", "Summed over the run's processes", total)
            if taken.isdisjoint(names := (metric.name, f"{metric.name}_total")):
                taken.update(names)
                yield metric

    def _own_metrics(self) -> Iterator[Metric]:
        run = self._status.run
        processes = self._status.processes
        yield CounterMetricFamily("covey_env_steps", "Environment steps stored", run.env_steps)
        for name, meaning in _RUN_GAUGES.items():
            if (value := getattr(run, name, None)) is not None:
                yield GaugeMetricFamily(f"covey_{name}", meaning, value)
        alive = Counter(process.role for process in processes if process.alive)
        scores = {str(each.id): each.eval_return for each in self._status.members if each.eval_return is not None}
        yield _labelled("state", "1 for the run's state", "state", {run.state: 1})
        yield _labelled(
            "processes", "Live processes", "role", {role: alive[role] for role in ("actor", "learner", "replay")}
        )
        yield _labelled("member_eval_return", "Each member's latest evaluation", "member", scores)
        if ratings := {str(each.id): each.rating for each in self._status.members if each.rating is not None}:
            yield _labelled("member_rating", "The rating of each member's latest snapshot", "member", ratings)


def _labelled(name: str, meaning: str, label: str, values: dict[str, float]) -> Metric:
    family = GaugeMetricFamily(f"covey_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def render(status: Status) -> bytes:
    """Formats a status for Prometheus to scrape."""
    return generate_latest(_StatusCollector(status))
