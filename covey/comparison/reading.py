"""Reads what a comparison needs from one run."""

import math
from dataclasses import dataclass

from common.config import Config
from common.runs.directory import RunDirectory
from common.runs.user_files import UserFiles, named_files
from covey.comparison.results import RETURN, Curve, RunScore
from covey.saved_run import SavedRun
from evolver.storage.database import WHOLE_RUN, Database, read_once
from evolver.storage.state import RunState


@dataclass(frozen=True)
class Record:
    """A run's score, with all that says which runs it may be averaged with."""

    score: RunScore
    config: Config
    metric_names: list[str]
    file_digests: dict[str, str]
    """The hashes of its copies of `network.file` and `algorithm.file`, by section."""
    environment_digest: str
    """The hash of the user's code for the environment. It is empty if the evolver recorded none."""
    changes: dict[str, float]
    """The hyperparameters that a user set while it trained, by dotted key."""
    has_several_policies: bool = False


def read_record(name: str, run: SavedRun, metric: str) -> Record:
    """Reads a run's config, and its curve and scores for one metric."""

    def read(database: Database) -> tuple[RunState, list[str], list[tuple[int, float, float]]]:
        state = database.load()
        series = database.series()
        members = (WHOLE_RUN, _leader(state))
        chosen = [each for each in series if each.name == metric and each.member in members]
        return state, [each.name for each in series], list(database.all_points(chosen[0])) if chosen else []

    directory = RunDirectory(run.path)
    config = run.config
    summary = run.summary  # first, so that a run that ends meanwhile is not taken as finished with an old curve
    state, names, points = read_once(directory.database, read) or (RunState(), [], [])
    finite = sorted((point for point in points if math.isfinite(point[2])), key=lambda point: point[0])
    has_final = bool(points) and math.isfinite(points[-1][2])
    score = RunScore(
        name=name,
        path=run.path,
        seed=config.seed,
        status=summary.status if summary else "unfinished",
        env_steps=state.steps or (summary.env_steps if summary else 0),
        seconds=state.seconds or (summary.seconds if summary else 0),
        member=_leader(state) if config.evolution.population > 1 else None,
        final=points[-1][2] if has_final else None,
        final_env_steps=points[-1][0] if has_final else None,
        best=_value_in(state, metric),
        left_out=None,
        curve=Curve(env_steps=[point[0] for point in finite], values=[point[2] for point in finite]),
    )
    if score.status not in ("finished", "solved"):
        score.left_out = score.status
    elif not directory.database.exists():
        score.left_out = f"no {directory.database.name}"
    elif not points:
        score.left_out = "no such metric" if RETURN in names or not metric.startswith("eval/") else "never evaluated"
    elif not has_final:
        score.left_out = "not finite"
    elif config.evaluation.lesson == "current" and state.lesson < config.last_lesson:
        score.left_out = f"ended in lesson {state.lesson + 1} of {config.last_lesson + 1}"
    digests: dict[str, str] = {
        part: UserFiles.read(directory.user_file(part), part).digest
        for part in named_files(config)
        if directory.user_file(part).exists()
    }
    changes = {key: change.value for key, change in state.changes.items()}
    return Record(score, config, names, digests, state.environment_digest, changes, state.has_several_policies)


def _leader(state: RunState) -> int:
    """The member that earned the best checkpoint, or else, if it has retired, the one whose last score is highest."""
    if state.has_several_policies and state.game:  # the same policy in every run, so that seeds can be averaged
        members = state.main_members(state.game.trained[0])
        return (
            max(members, key=lambda each: each.scores[-1].fitness if each.scores else -math.inf).number
            if members
            else 0
        )
    current = [member for member in state.current_members() if not member.is_exploiter]
    if state.best and any(member.number == state.best.member for member in current):
        return state.best.member
    if scored := [member for member in current if member.scores]:
        return max(scored, key=lambda member: member.scores[-1].fitness).number
    return state.best.member if state.best else 0


def _value_in(state: RunState, metric: str) -> float | None:
    if (score := state.best) is None:
        return None
    mean = score.returns.get(state.game.trained[0], score.mean) if state.game else score.mean
    values = {RETURN: mean, "eval/success_rate": score.success_rate, "league/rating": score.rating}
    return (values | {f"eval/{name}": value for name, value in score.metrics.items()}).get(metric)
