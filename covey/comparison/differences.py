"""Gives the dashboard the config values that tell its runs apart, by the rules of `covey compare`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from covey.comparison.grouping import differing_keys, group_by_config
from covey.comparison.reading import read_record
from covey.comparison.results import RETURN
from covey.output.comparison_text import show_column
from covey.saved_run import SavedRun


def config_differences(paths: Sequence[Path]) -> list[dict[str, str]]:
    """Returns, for each run, its value of each dotted key that differs between the runs' configs, as text."""
    records = [replace(read_record(str(path), SavedRun(path), RETURN), changes={}) for path in paths]
    groups = group_by_config(records, RETURN)
    keys, _ = differing_keys(groups)
    values = {record.score.name: group.values for group in groups for record in group.records}
    configs = [values[record.score.name] | {"seed": record.config.seed} for record in records]
    if len({record.config.seed for record in records}) > 1:
        keys.append("seed")
    columns = {key: show_column(configs, key) for key in keys}
    return [{key: column[index] for key, column in columns.items()} for index in range(len(paths))]
