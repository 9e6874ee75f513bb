"""Says what makes the scores in a comparison less comparable than they look."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from common.config.layers import flatten
from covey.comparison.reading import Record
from covey.comparison.results import RETURN, Group

_SAME_LENGTH = 1.1  # runs overshoot their limit a little, each by another amount
_MOST_NAMES = 6

Compared = Sequence[tuple[Group, list[Record]]]


def notes_on(compared: Compared, metric: str) -> Iterator[str]:
    """Yields a note for each kind of doubt that these groups raise."""
    yield from _on_what_was_played(compared)
    yield from _on_lengths(compared, metric)
    yield from _on_seeds([group for group, _ in compared])
    runs = [run for group, _ in compared for run in group.runs]
    if left_out := sum(run.left_out is not None for run in runs):
        yield f"Left out of the means: {left_out} of {len(runs)} runs. The table of runs says why."
    if any(run.status == "unfinished" for run in runs):
        yield "An unfinished run is still going, or was killed. Its scores are those so far."
    if metric == RETURN and not any(run.curve.values for run in runs):
        yield "No run has been evaluated. To compare training returns, use the metric train/return_mean."
    if names := [group.name for group, _ in compared if any(run.member is not None for run in group.runs)]:
        yield (
            f"Populations in {_listed(names)}: the final score and the curve are the leading member's, which flatters "
            "them. The steps are those of all members together."
        )
    if names := [group.name for group, records in compared if records[0].config.self_play.enabled]:
        yield (
            f"Self-play in {_listed(names)}: returns and ratings come from each run's own league, so they do not say "
            "which run is stronger. To find that out, use covey match."
        )
    if names := [group.name for group, records in compared if any(each.has_several_policies for each in records)]:
        yield f"Several policies in {_listed(names)}: the scores and the curve are those of only one of them."
    if len(names := [group.name for group, _ in compared if any(_is_of_a_trial(run.path) for run in group.runs)]) > 1:
        yield (
            f"{_listed(names)} are trials of a sweep. The scores here are from training, while the sweep scored each "
            "trial on fresh episodes, so it may rank them otherwise."
        )


def _is_of_a_trial(run: Path) -> bool:
    return bool(re.fullmatch(r"trial-\d+", run.parent.name)) and (run.parent / "params.json").is_file()


def _on_what_was_played(compared: Compared) -> Iterator[str]:
    tasks: dict[str, list[dict[str, str]]] = {}
    for group, records in compared:
        config = records[0].config
        evaluation = config.evaluation.model_dump(include={"max_steps"})
        task = {"env": config.evaluation_task().identity(), "evaluation": evaluation}
        values = {key: json.dumps(value, sort_keys=True, default=str) for key, value in flatten(task)}
        tasks.setdefault(group.env, []).append(values)
    if len(tasks) > 1:
        yield "Scores on different environments cannot be compared with each other."
    for env, played in tasks.items():
        keys = dict.fromkeys(key for task in played for key in task)
        if differing := [key for key in keys if any(task.get(key) != played[0].get(key) for task in played)]:
            yield f"The groups on {env} were not scored on the same task: evaluations differ in {_listed(differing)}."
        records = [record for group, records in compared if group.env == env for record in records]
        if len({record.environment_digest for record in records} - {""}) > 1:
            yield f"The code of {env} differs between runs. If the task changed, set env.version to keep them apart."


def _on_lengths(compared: Compared, metric: str) -> Iterator[str]:
    groups = [group for group, _ in compared if group.counted]
    if names := [group.name for group in groups if _vary([run.env_steps for run in group.counted])]:
        yield f"Runs of different lengths are averaged in {_listed(names)}. The mean curve ends with the shortest."
    for env in dict.fromkeys(group.env for group in groups):
        lengths = [group.env_steps or 0 for group in groups if group.env == env]
        if _vary(lengths):
            yield (
                f"The groups on {env} trained for different lengths, from {min(lengths):,.0f} to {max(lengths):,.0f} "
                "steps. The curves compare them at equal steps."
            )
    if names := [group.name for group in groups if any(run.status == "solved" for run in group.counted)]:
        yield f"Solved runs in {_listed(names)} stopped at stop.return, so their steps say more than their scores."
    if names := [record.score.name for _, records in compared for record in records if _ends_early(record)]:
        yield f"The last point of {metric} is from well before the end of {_listed(names)}."


def _on_seeds(groups: Sequence[Group]) -> Iterator[str]:
    estimates = [(group, group.final) for group in groups if group.final]
    if names := [group.name for group, final in estimates if final.seeds < len(group.counted)]:
        yield f"Runs share a seed in {_listed(names)}. They are not independent, so their mean counts as one seed."
    if names := [group.name for group, final in estimates if final.seeds == 1]:
        yield f"With one seed there is no interval for {_listed(names)}, and a difference in score may be chance."
    if names := [group.name for group, final in estimates if final.seeds == 2]:
        yield f"With only two seeds, the interval of {_listed(names)} is rough."
    agreeing = [group for group, final in estimates if final.interval and final.interval[0] == final.interval[1]]
    if names := [group.name for group in agreeing]:
        yield f"All seeds scored the same in {_listed(names)}, so the interval has no width. Another seed may differ."


def _ends_early(record: Record) -> bool:
    score = record.score
    if score.left_out or score.final_env_steps is None:
        return False
    usual_gap = record.config.evaluation.every_steps * record.config.evolution.tables
    return score.env_steps > max(score.final_env_steps + 2 * usual_gap, score.final_env_steps * _SAME_LENGTH)


def _vary(lengths: Sequence[float]) -> bool:
    return max(lengths) > _SAME_LENGTH * min(lengths)


def _listed(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMES:
        names = [*names[: _MOST_NAMES - 1], f"{len(names) - _MOST_NAMES + 1} more"]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
