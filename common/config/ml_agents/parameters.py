"""Translates `environment_parameters`. Each parameter has lessons of its own there, but Covey has one sequence."""

import math
from collections.abc import Collection, Mapping, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

from common.config.curriculum import MAX_LESSONS
from common.config.ml_agents.reading import Reader, Setting, Settings
from common.errors import shorten, suggest

_CHOICES = 64
_SHARES = [(position + 0.5) / _CHOICES for position in range(_CHOICES)]
_LARGEST = 1e38  # Unity holds a parameter in 32 bits


class Run(NamedTuple):
    """What the lessons' conditions depend on."""

    steps: int
    behaviours: Collection[str]
    trains_others: bool
    """Whether behaviours that the file does not name are trained too."""


class _Condition(NamedTuple):
    measure: str
    threshold: float
    episodes: int


class _Lesson(NamedTuple):
    name: str
    value: Any
    condition: _Condition | None


def parameter_settings(parameters: Reader, run: Run) -> Settings:
    """Gives `env.parameters` for the constants, and a `curriculum` for all that is drawn or has lessons."""
    settings = {}
    chains = {}
    for name in parameters.names():
        setting = parameters.get(name)
        if isinstance(setting.value, Mapping) and "curriculum" in setting.value:
            lessons = _lessons(parameters.section(name), run)
        else:
            lessons = [_Lesson("", _value(parameters, name), None)]
        if len(lessons) == 1 and not isinstance(lessons[0].value, dict):
            settings[f"env.parameters.{name}"] = setting.becomes(lessons[0].value)
        else:
            chains[name] = lessons
    if chains:
        _remark_on_order(parameters, chains.values())
        settings["curriculum"] = parameters.whole.becomes(_merged(parameters, chains, run.steps))
    return settings


def _lessons(parameter: Reader, run: Run) -> list[_Lesson]:
    lessons = []
    entries = parameter.sections("curriculum")
    for entry in entries:
        value = _value(entry, "value")
        condition = None
        if entry is entries[-1]:
            entry.without_twin("completion_criteria", advice="the last lesson has no use")
        else:
            condition = _condition(entry.section("completion_criteria"), run)
        lessons.append(_Lesson(str(entry.get("name", "").value).strip(), value, condition))
    return lessons


def _condition(criteria: Reader, run: Run) -> _Condition:
    file = criteria.file
    if not criteria.whole.is_given:
        raise file.error(criteria.path, "is required in every lesson but the last")
    behaviour = criteria.get("behavior")
    if behaviour.is_given and not run.trains_others and str(behaviour.value) not in run.behaviours:
        name = shorten(str(behaviour.value))
        raise file.error(behaviour.path, f"{name!r} is not in behaviors; {suggest(name, run.behaviours)}")
    if behaviour.is_given and len(run.behaviours) + run.trains_others > 1:
        file.remark(behaviour, "a lesson ends by the steps or the returns of the whole run, and not of one behaviour")
    criteria.without_twin("require_reset", unless=True, advice="Covey always resets at a new lesson")
    smoothing = criteria.flag("signal_smoothing", True)
    if criteria.word("measure", "reward", ("reward", "progress")).value == "progress":
        criteria.without_twin("min_lesson_length", unless=0)
        return _Condition("progress", criteria.number("threshold", 0, most=1).value, 0)
    if smoothing.value:
        file.remark(smoothing, "the plain mean of the latest returns ends a lesson, without smoothing")
    episodes = criteria.whole_number("min_lesson_length", 0, least=0, most=100_000).value
    return _Condition("reward", criteria.number("threshold", 0, least=-math.inf).value, max(1, episodes))


def _remark_on_order(parameters: Reader, chains: Collection[Sequence[_Lesson]]) -> None:
    """Lessons that all end by progress, or whose conditions are the same for each parameter, merge exactly."""
    sequences = {tuple(lesson.condition for lesson in chain if lesson.condition) for chain in chains} - {()}
    measures = {condition.measure for sequence in sequences for condition in sequence}
    if len(sequences) > 1 and "reward" in measures:
        text = "the parameters' lessons become one curriculum in a fixed order, so one may wait for another's condition"
        parameters.file.remark(parameters.whole, text)
    if len(measures) > 1:
        text = "progress becomes steps within a lesson, so lessons that end by reward put off the later ones"
        parameters.file.remark(parameters.whole, text)


def _merged(parameters: Reader, chains: Mapping[str, Sequence[_Lesson]], run_steps: int) -> list[dict[str, Any]]:
    """Begins a new lesson wherever some parameter does."""
    positions = dict.fromkeys(chains, 0)
    curriculum: list[dict[str, Any]] = []
    steps_passed = 0
    while len(curriculum) < MAX_LESSONS:
        current = {name: chains[name][position] for name, position in positions.items()}
        lesson: dict[str, Any] = {"env": {"parameters": {name: each.value for name, each in current.items()}}}
        if title := ", ".join(dict.fromkeys(each.name for each in current.values() if each.name)):
            lesson["name"] = shorten(title, 96)
        curriculum.append(lesson)
        waiting = {name: each.condition for name, each in current.items() if each.condition}
        if not waiting:
            return curriculum
        # Thresholds of the two measures cannot be compared, so the parameter that is least far along picks one.
        behind = min(waiting, key=lambda name: (positions[name] + 1) / len(chains[name]))
        condition = min(each for each in waiting.values() if each.measure == waiting[behind].measure)
        if condition.measure == "progress":
            steps = max(1, round(condition.threshold * run_steps) - steps_passed)
            steps_passed += steps
            lesson["until"] = {"steps": steps}
        else:
            lesson["until"] = {"return": condition.threshold, "episodes": condition.episodes}
        for name in (name for name, each in waiting.items() if each == condition):
            positions[name] += 1
    raise parameters.file.error(parameters.path, f"together these make more than {MAX_LESSONS} lessons")


def _value(section: Reader, name: str) -> Any:
    """Gives a number, or a range to draw from."""
    setting = section.get(name)
    if not setting.is_given:
        raise section.file.error(setting.path, "needs a number, or a sampler_type with its sampler_parameters")
    if not isinstance(setting.value, Mapping):
        return section.as_number(setting, -_LARGEST, _LARGEST).value
    sampler = section.section(name)
    kind = sampler.word("sampler_type", None, ("uniform", "gaussian", "multirangeuniform", "constant"))
    given = sampler.section("sampler_parameters")
    given.without_twin("seed", unless=-1)
    if kind.value == "constant":
        return _number(given, "value", 0)
    if kind.value == "uniform":
        bounds = [_number(given, "min_value", 0), _number(given, "max_value", 1)]
        return {"uniform": _interval(given, given.whole.becomes(bounds))}
    if kind.value == "gaussian":
        mean = _number(given, "mean", 1)
        spread = given.number("st_dev", 1, most=_LARGEST).value
        return _choice(sampler, [mean + spread * NormalDist().inv_cdf(share) for share in _SHARES])
    listed = given.get("intervals", [[0, 1]])
    if not (isinstance(listed.value, list | tuple) and listed.value):
        raise given.file.error(listed.path, "must be a list of intervals, such as [[1, 2], [5, 6]]")
    intervals = [_interval(given, listed.becomes(each)) for each in listed.value]
    if len(intervals) == 1:
        return {"uniform": intervals[0]}
    return _choice(sampler, [_along(intervals, share) for share in _SHARES])


def _number(given: Reader, name: str, default: float) -> float:
    number: float = given.number(name, default, -_LARGEST, _LARGEST).value
    return number


def _interval(given: Reader, bounds: Setting) -> list[float]:
    if not (isinstance(bounds.value, list | tuple) and len(bounds.value) == 2):
        raise given.file.error(bounds.path, "each interval must be two numbers, as in [[1, 2], [5, 6]]")
    low, high = (given.as_number(bounds.becomes(each), -_LARGEST, _LARGEST).value for each in bounds.value)
    if low > high:
        raise given.file.error(bounds.path, f"the least value ({low:g}) is more than the greatest ({high:g})")
    return [low, high]


def _along(intervals: Sequence[Sequence[float]], share: float) -> float:
    """Gives the value at this share of the intervals' whole length."""
    length = sum(high - low for low, high in intervals)
    if not length:
        return intervals[int(share * len(intervals))][0]
    left = share * length
    for low, high in intervals[:-1]:
        if left < high - low:
            return low + left
        left -= high - low
    return min(intervals[-1][0] + left, intervals[-1][1])


def _choice(sampler: Reader, values: Sequence[float]) -> dict[str, list[float]]:
    sampler.file.remark(sampler.whole, f"the sampler draws from {_CHOICES} evenly spaced quantiles of its distribution")
    return {"choice": [float(f"{value:.7g}") for value in values]}
