"""Finds which agents were given a value that must not be trained on, such as NaN."""

from actor.environments.interface import Rows
from common.data.layout import find_bad_value
from common.data.spec import EnvSpec


def bad_rows(rows: Rows, spec: EnvSpec) -> dict[int, str]:
    """Says what is wrong with each such row, by its position. It halves the batch until it finds them."""
    count = len(rows.episodes)
    if not count or not (problem := find_bad_value(rows.observed | {"reward": rows.reward}, spec)):
        return {}
    if count == 1:
        return {0: problem}
    half = count // 2
    later = bad_rows(rows.select(slice(half, None)), spec)
    return bad_rows(rows.select(slice(half)), spec) | {half + row: text for row, text in later.items()}
