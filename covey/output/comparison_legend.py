"""Words the legend of a comparison's curves, which has room for only a few of each group's values."""

from collections import Counter
from collections.abc import Sequence

from common.errors import shorten
from covey.comparison.results import Group
from covey.output.comparison_text import printable, shown_values, title_of

_WIDTH = 46
_LINES = 3


def legend_labels(groups: Sequence[Group], keys: Sequence[str]) -> dict[str, str]:
    """Labels each of a panel's groups with its values. Those that the fewest other groups share come first."""
    columns = {key: values for key in keys if len(set(values := shown_values(groups, key))) > 1}
    sharing = {key: Counter(values) for key, values in columns.items()}
    labels = {}
    for index, group in enumerate(groups):
        own = {key: values[index] for key, values in columns.items() if key in group.differences}
        rarest_first = sorted((key != "algorithm.name", sharing[key][own[key]], n, key) for n, key in enumerate(own))
        words = [_word(key, own[key]) for *_, key in rarest_first] if columns else [printable(group.algorithm)]
        seeds = group.final.seeds if group.final else 0
        count = {0: "left out", 1: "1 seed"}.get(seeds, f"{seeds} seeds")
        labels[group.name] = "\n".join([f"{title_of(group)} ({count})", *_in_lines(words)])
    return labels


def _word(key: str, value: str) -> str:
    """An algorithm's keys are clear without their section. Others, such as `actor.count`, are not."""
    if key == "algorithm.name":
        return value
    name = key if key == "algorithm.file" else key.removeprefix("algorithm.").replace(".algorithm.", ".", 1)
    return f"{printable(name)}={value}"


def _in_lines(words: Sequence[str]) -> list[str]:
    """Never parts a key from its value, and counts those that there is no room for."""
    lines: list[str] = []
    for index, word in enumerate(words):
        if lines and len(lines[-1]) + len(word) + 2 <= _WIDTH:
            lines[-1] += f", {word}"
        elif len(lines) < _LINES:
            lines.append(shorten(word, _WIDTH + 10))
        else:
            lines[-1] += f", +{len(words) - index} more"
            break
    return lines
