"""Turns heartbeats into rates and series, for TensorBoard and the database."""

import logging
import re
import statistics
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event

from common.config import Config
from common.v1 import evolver_pb2 as pb
from evolver.cluster.registry import MAX_REPORTED
from evolver.population.tuning import current_values
from evolver.reporting.milestones import Milestones
from evolver.reporting.tensorboard_files import EventFiles
from evolver.storage.database import WHOLE_RUN, Database, Level
from evolver.storage.state import Member, RunState, Score
from evolver.storage.writes import Writes

_RATE_SECONDS = 5
_RECENT_RETURNS = 20
# Points are spaced by this share of the run's age, so a week of training has some ten thousand of each.
_SPACING = 1 / 2000
# These gauges of a learner say how it is set up now, so a mean of them would mislead.
_STATE_GAUGES = ("threads", "compiled", "learning_rate", "reward_factor")
# Control characters, line separators, marks that reorder text, and surrogates, which no file can hold.
_UNSAFE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

log = logging.getLogger(__name__)


@dataclass
class _Spread:
    count: int = 0
    total: float = 0
    lowest: float = float("inf")
    highest: float = float("-inf")

    def add(self, values: Iterable[float]) -> None:
        if listed := list(values):
            self.count += len(listed)
            self.total += sum(listed)
            self.lowest = min(self.lowest, *listed)
            self.highest = max(self.highest, *listed)

    def series(self, name: str) -> dict[str, float]:
        if not self.count:
            return {}
        return {f"{name}_mean": self.total / self.count, f"{name}_min": self.lowest, f"{name}_max": self.highest}


@dataclass
class _WeightedMean:
    mean: float = 0
    weight: float = 0

    def add(self, value: float, weight: float) -> None:
        self.weight += weight
        share = weight / self.weight
        self.mean = (1 - share) * self.mean + share * value  # a weighted sum of huge losses could overflow


class Metrics:
    """The collector of what processes report, which it writes out as points in TensorBoard and the database."""

    def __init__(self, state: RunState, database: Database, folder: Path, config: Config) -> None:
        self.milestones = Milestones(state)
        self.writes = Writes(folder.parent, database, lambda text, level: self.event(text, level=level))
        """The writes to the run's directory that have failed, and are tried again."""
        self._state = state
        self._config_of = cache(config.for_policy)
        self._database = database
        self._folder = folder
        self._has_population = config.evolution.population > 1 or config.self_play.exploiters > 0
        self._has_lessons = bool(config.curriculum)
        self._event_files = EventFiles()
        self._history: deque[tuple[float, dict[str, dict[str, float]]]] = deque(maxlen=_RATE_SECONDS + 1)
        self._training: defaultdict[int, dict[str, _Spread]] = defaultdict(lambda: defaultdict(_Spread))
        self._recent_returns: defaultdict[int, deque[float]] = defaultdict(lambda: deque(maxlen=_RECENT_RETURNS))
        self._statistics: defaultdict[int, dict[str, tuple[float, int]]] = defaultdict(dict)
        self._statistic_names: set[str] = set()
        self._learner_means: defaultdict[int, dict[str, _WeightedMean]] = defaultdict(dict)
        self._notes: deque[str] = deque(maxlen=MAX_REPORTED)
        self._next_point = 0.0

    def event(self, text: str, source: str = "evolver", level: Level = "info") -> None:
        """Logs a line, and stores it for the status and the dashboard.

        Workers supply some of the text. So that it cannot pass for another line of the log or command a terminal, its
        further lines are indented and its control characters are escaped.
        """
        source = _escaped(source)
        text = "\n    ".join(map(_escaped, re.split(r"\r?\n", text.rstrip())))
        prefix = "" if source == "evolver" else f"{source}: "
        log.log(logging.WARNING if level == "warning" else logging.INFO, "%s%s", prefix, text)
        self._database.add_event(level, source, text)

    def note(self, text: str, source: str = "evolver") -> None:
        """Makes an event of something that Covey decided for the user, unless another process has said the same."""
        if text not in self._notes:
            self._notes.append(text)
            self.event(text, source)

    def add_training(self, member: int, episodes: pb.Episodes) -> None:
        """Counts training episodes that have ended towards the member's next point."""
        self._training[member]["train/return"].add(episodes.returns)
        self._training[member]["train/length"].add(episodes.lengths)
        self._training[member]["train/success"].add(episodes.successes)
        self._recent_returns[member].extend(episodes.returns[-_RECENT_RETURNS:])

    def add_statistics(self, member: int, reported: Iterable[pb.Statistic]) -> None:
        """Counts the statistics that an environment reported towards the member's next point."""
        for each in reported:
            if self._admits(f"env/{each.name}"):
                total, count = self._statistics[member].get(each.name, (0, 0))
                self._statistics[member][each.name] = (total + each.total, count + each.count)

    def add_learner_gauges(self, member: int, gauges: Mapping[str, float], updates: float) -> None:
        """Counts one heartbeat's gauges, which are means over `updates` updates, towards the member's next point."""
        if updates <= 0:
            return
        means = self._learner_means[member]
        for name, value in gauges.items():
            if name not in _STATE_GAUGES and (name in means or len(means) < MAX_REPORTED):
                means.setdefault(name, _WeightedMean()).add(value, updates)

    def add_evaluation(self, score: Score, episodes: pb.Episodes) -> None:
        """Writes an evaluation's points at once, at the step at which its checkpoint was taken."""
        kind = "confirmation" if score.confirming else "eval"
        returns = _Spread()
        lengths = _Spread()
        returns.add(episodes.returns)
        lengths.add(episodes.lengths)
        values = returns.series(f"{kind}/return") | lengths.series(f"{kind}/length")
        if score.success_rate is not None:
            values[f"{kind}/success_rate"] = score.success_rate
        values |= {f"{kind}/{name}": value for name, value in score.metrics.items() if self._admits(name)}
        self._write(values, score.member, score.env_steps)

    def add_rating(self, score: Score, share_of_points: float) -> None:
        """Writes the rating with which a checkpoint has joined the league, and its share of the points."""
        self._write({"league/rating": score.fitness, "league/score": share_of_points}, score.member, score.env_steps)

    def add_pictures(self, member: int, pictures: Iterable[pb.Picture]) -> None:
        """Writes a learner's pictures to TensorBoard."""
        for picture in pictures:
            event = Event(wall_time=time.time(), step=self._state.steps)
            image = {"width": picture.width, "height": picture.height, "encoded_image_string": picture.png}
            event.summary.value.add(tag=picture.name, image=image)
            self._to_tensorboard(event, member)

    def recent_returns(self, member: int) -> list[float]:
        """Returns the member's last 20 training returns."""
        return list(self._recent_returns.get(member, ()))

    def train_return(self, member: int) -> float | None:
        """Returns the mean of the member's last 20 training returns, or None before the first."""
        return statistics.fmean(returns) if (returns := self._recent_returns.get(member)) else None

    def rate(self, counter: str, process: str = "run") -> float:
        """Returns how much a process's counter grew per second, over the last few seconds.

        The process `run` stands for the sums over all processes, and also has the counter `env_steps`.
        """
        if len(self._history) < 2:
            return 0.0
        then, before = self._history[0]
        now, after = self._history[-1]
        if process not in after:
            return 0.0
        return max(0, after[process].get(counter, 0) - before.get(process, {}).get(counter, 0)) / (now - then)

    def policy_lag(self, process: str = "run") -> float | None:
        """Returns how many updates behind actors' policies were, on average, when they were replaced."""
        changes = self.rate("policy_changes", process)
        return self.rate("policy_lag_total", process) / changes if changes else None

    def replay_fill(self) -> float | None:
        """Returns the share of the replay servers' capacity that is in use, or None if they report none."""
        servers = self._state.live("replay")
        capacity = sum(server.gauges.get("capacity", 0) for server in servers)
        if not capacity or self._state.offline:
            return None
        return sum(server.gauges.get("rows", 0) for server in servers) / capacity

    def sample(self, now: float, record: bool) -> None:
        """Notes the counters for `rate`, and with `record` writes points if they are due. Call it once a second.

        It also retries the writes that have failed, and forgets the members that have retired.
        """
        state = self._state
        self.writes.retry()
        for kept in (self._training, self._recent_returns, self._statistics, self._learner_means):
            for number in [number for number in kept if state.members[number].condition == "retired"]:
                del kept[number]
        counters = {process.id: dict(process.counters) for process in state.processes.values() if process.alive}
        self._history.append((now, counters | {"run": state.counters | {"env_steps": state.env_steps}}))
        if record and state.seconds >= self._next_point:
            self._next_point = state.seconds * (1 + _SPACING)
            self.record()

    def record(self) -> None:
        """Writes one point of each series, from what has been reported since the last."""
        state = self._state
        overall = {
            "speed/steps_per_second": self.rate("env_steps"),
            "speed/updates_per_second": self.rate("updates"),
            "replay/fill": self.replay_fill(),
            "actor/policy_lag": self.policy_lag(),
            "curriculum/lesson": state.lesson + 1 if self._has_lessons else None,
        }
        self._write({name: value for name, value in overall.items() if value is not None}, WHOLE_RUN, state.steps)
        for member in state.current_members():
            values = self._take_learner_values(member) | self._take_actor_values(member)
            current = current_values(state, self._config_of(member.policy), member)
            values |= {f"hyperparameters/{key}": value for key, value in current.items()}
            self._write(values, member.number, state.steps)

    @contextmanager
    def recording_changes(self) -> Iterator[None]:
        """Writes both the old and the new value of each hyperparameter that the block changes, so its curve steps."""

        def values() -> list[dict[str, float]]:
            return [
                each.hyperparameters | current_values(state, self._config_of(each.policy), each)
                for each in state.members
            ]

        state = self._state
        before = values()
        yield
        for member, old, new in zip(state.members, before, values(), strict=True):
            for key in (key for key in new if new[key] != old.get(key) and member.condition != "retired"):
                for value in (old.get(key, self._config_of(member.policy).value_of(key)), new[key]):
                    self._write({f"hyperparameters/{key}": value}, member.number, state.steps)

    def close(self) -> None:
        """Tries once more to make the writes that have failed."""
        self.writes.retry()

    def _admits(self, name: str) -> bool:
        """Keeps the environment's metrics to a bounded number of names, however many actors come and go."""
        if len(self._statistic_names) < MAX_REPORTED:
            self._statistic_names.add(name)
        return name in self._statistic_names

    def _take_learner_values(self, member: Member) -> dict[str, float]:
        """Gives each gauge's mean since the last point, or its latest value if no update has come since."""
        learner = self._state.learner_of(member)
        values = dict(learner.gauges) if learner else {}
        for name, weighted in self._learner_means.pop(member.number, {}).items():
            values[name] = weighted.mean
        return {f"learner/{name}": value for name, value in values.items()}

    def _take_actor_values(self, member: Member) -> dict[str, float]:
        """Summarises the training episodes and the environment's statistics since the last point."""
        values = {}
        for name, spread in self._training.pop(member.number, {}).items():
            if name != "train/success":
                values.update(spread.series(name))
            elif spread.count:
                values["train/success_rate"] = spread.total / spread.count
        for name, (total, count) in self._statistics.pop(member.number, {}).items():
            values[f"env/{name}"] = total / max(1, count)  # a count of 0 marks a sum
        return values

    def _write(self, values: Mapping[str, float], member: int, env_steps: int) -> None:
        if not values:
            return
        self._database.add_points(values, member, env_steps, self._state.seconds)
        event = Event(wall_time=time.time(), step=env_steps)
        for name, value in values.items():
            event.summary.value.add(tag=name, simple_value=value)
        self._to_tensorboard(event, member)

    def _to_tensorboard(self, event: Event, member: int) -> None:
        folder = self._folder
        if member != WHOLE_RUN and self._state.has_several_policies:
            folder /= self._state.members[member].policy
        if member != WHOLE_RUN and self._has_population:
            folder /= f"member-{member}"
        self._event_files.add(folder, event)
        self.writes.attempt("TensorBoard's files", self._event_files.flush)


def _escaped(line: str) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), line)
