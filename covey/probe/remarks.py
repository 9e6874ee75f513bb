"""What a probe saw that is allowed, but may not be what the author meant, or may be hard to learn."""

from collections.abc import Iterator, Mapping

import numpy as np

from common.config import Config
from common.data.goals import has_goals
from common.data.spec import EnvSpec
from common.errors import shorten, suggest
from common.runs.summary import show_return
from covey.probe.playing import Record

_ENOUGH_STEPS = 100  # to say that something never happens
_WIDE_REWARDS = 500
_WIDE_OBSERVATIONS = 30


def remarks(record: Record, metrics: Mapping[str, float], spec: EnvSpec, config: Config) -> Iterator[str]:
    """Yields each remark as a sentence."""
    if record.statistics.first_left_out:
        yield record.statistics.first_left_out
    if has_goals(spec) and not config.replay.hindsight:
        yield (
            "it has an achieved_goal and a desired_goal; if it has compute_reward too, set replay.hindsight: true, so "
            "that even an episode that misses its goal teaches something"
        )
    if record.steps < _ENOUGH_STEPS:
        return
    by = config.evaluation.best_by
    if not record.outcomes:
        yield (
            f"no episode ended; if none ever does, evaluations play {config.evaluation.max_steps:,} steps each, "
            "unless you set env.max_steps or evaluation.max_steps"
        )
    elif by.startswith("env/") and by not in metrics:
        yield f"no episode had {by}, for evaluation.best_by" + (f"; {shorten(suggest(by, metrics))}" if metrics else "")
    yield from _on_rewards(record)
    for name, (_, space) in spec.observations.items():
        if name not in record.changed:
            yield f"{name} never changed"
        elif space.kind == "box" and not (space.is_image or space.codes) and name in record.vectors:
            yield from _on_outliers(name, record)


def _on_rewards(record: Record) -> Iterator[str]:
    sizes = np.abs([reward for reward in record.rewards if reward])
    if not len(sizes):
        yield (
            "every reward was 0, so learning must wait until exploration finds one; a curriculum may help, or "
            "demonstrations"
        )
    elif sizes.max() > _WIDE_REWARDS * (small := float(np.quantile(sizes, 0.25))):
        yield (
            f"a quarter of the rewards are at most {show_return(small)} in size, and the largest is "
            f"{show_return(sizes.max())}; if the small ones matter, shrink the large ones, or they will drown them"
        )


def _on_outliers(name: str, record: Record) -> Iterator[str]:
    """A stand-in such as 999 for "no reading" sets the standard deviation, and so flattens the real values."""
    values = np.array(record.vectors[name], float)
    low, high = np.quantile(values, [0.15, 0.85], axis=0)
    ratios = np.divide(values.std(0), high - low, out=np.zeros(len(low)), where=high > low)
    if ratios.size and ratios.max() > _WIDE_OBSERVATIONS:
        index = int(ratios.argmax())
        extreme = values[np.abs(values[:, index] - low[index]).argmax(), index]
        yield (
            f"value {index} of {name} mostly lies between {low[index]:.3g} and {high[index]:.3g}, but reaches "
            f"{extreme:.3g}; standardising will flatten its usual values, so clip it"
        )
