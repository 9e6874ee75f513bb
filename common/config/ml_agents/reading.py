"""Reads the keys of a trainer file, and keeps account of those that were not translated as they stand."""

import math
import re
import reprlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from common.errors import InputError, shorten, suggest

KeyPath = tuple[str, ...]

_MERGE = re.compile(r"<<\.(\d+\.)?")
_NO_VALUE = object()


class Setting(NamedTuple):
    """A value, and the key in the trainer file that it comes from."""

    value: Any
    path: KeyPath
    is_given: bool = True
    """Whether the file has that key. If not, the value comes from the default of ML-Agents."""

    def becomes(self, value: Any) -> "Setting":
        """Gives another value that comes from the same key."""
        return self._replace(value=value)


Settings = dict[str, Setting]
"""Covey's values, by dotted key."""


class TrainerFile:
    """Knows where each key is, which keys have been asked for, and what must be said about them."""

    def __init__(self, name: str | None, lines: Mapping[str, int]) -> None:
        self._name = name
        self._lines: dict[str, int] = {}
        for key in sorted(lines, key=lambda key: key.count("<<.")):  # a key of its own beats one that is merged in
            self._lines.setdefault(_MERGE.sub("", key), lines[key])
        self._present: dict[KeyPath, list[str]] = {}
        self._known: dict[KeyPath, set[str]] = defaultdict(set)
        self._remarks: dict[str, list[Setting]] = defaultdict(list)
        self._unused: dict[str, list[Setting]] = defaultdict(list)

    def origin(self, path: KeyPath) -> str:
        """Says where a key is, for the start of an error message. One that is left out has its parent's line."""
        key = shorten(".".join(path), 160)
        line = next(filter(None, (self._lines.get(".".join(path[:end])) for end in range(len(path), 0, -1))), None)
        if self._name is None:
            return key or "the trainer config"
        return f"{self._name}, line {line}, {key}" if line else self._name

    def error(self, path: KeyPath, problem: str) -> InputError:
        """Makes the error for a key."""
        return InputError(f"{self.origin(path)}: {problem}")

    def opened(self, path: KeyPath, names: Iterable[str]) -> None:
        """Records the keys that a section has, so that those that nothing asks for can be listed."""
        self._present[path] = list(names)

    def asked(self, path: KeyPath, name: str) -> None:
        """Records that a section may have this key."""
        self._known[path].add(name)

    def remark(self, setting: Setting, text: str) -> None:
        """Records how a key's meaning changes. Keys with the same text are listed together."""
        self._remarks[text].append(setting)

    def unused(self, setting: Setting, advice: str) -> None:
        """Records a key that has no twin."""
        self._unused[advice].append(setting)

    def warnings(self) -> list[str]:
        """Gives the sentences that list each key that is unknown, has no twin, or has only an approximate one."""
        sentences = []
        if unknown := list(self._unknown_keys()):
            sentences.append(f"these keys are unknown, and are not used: {'; '.join(unknown)}")
        if self._unused:
            groups = [
                self._listed(settings) + (f", for which {advice}" if advice else "")
                for advice, settings in sorted(self._unused.items())
            ]
            sentences.append(f"these keys have no twin in Covey, and are not used: {'; '.join(groups)}")
        sentences += [f"{self._listed(settings)}: {text}" for text, settings in self._remarks.items()]
        return [f"{self._name or 'the trainer config'}: {sentence}" for sentence in sentences]

    def _unknown_keys(self) -> Iterator[str]:
        for path, names in self._present.items():
            for name in (name for name in names if name not in self._known[path]):
                guess = suggest(name, sorted(self._known[path]))
                line = self._lines.get(".".join((*path, name)))
                hints = [f"line {line}"] if line else []
                hints += [guess] if guess.startswith("did you mean") else []
                yield shorten(".".join((*path, name)), 160) + (f" ({', '.join(hints)})" if hints else "")

    def _listed(self, settings: Iterable[Setting]) -> str:
        """Names each key once, however many behaviours or lessons have it, with all its lines."""
        lines: dict[str, set[int]] = defaultdict(set)
        given = set()
        for setting in settings:
            key = _short_key(setting.path)
            line = self._lines.get(".".join(setting.path)) if setting.is_given else None
            lines[key] |= {line} if line else set()
            given |= {key} if setting.is_given else set()
        return ", ".join(key + _shown_lines(found, key in given) for key, found in lines.items())


class Reader:
    """One section of a trainer file. A behaviour's has a second source, in `default_settings`."""

    def __init__(self, file: TrainerFile, path: KeyPath, sources: Sequence[tuple[KeyPath, Any]]) -> None:
        self.file = file
        self.path = path
        self._sources: list[tuple[KeyPath, dict[str, Any]]] = []
        for at, values in sources:
            if not isinstance(values, Mapping):
                raise file.error(at, f"must hold keys and values, not {reprlib.repr(values)}")
            self._sources.append((at, {str(key): value for key, value in values.items()}))
            file.opened(at, map(str, values))

    @property
    def whole(self) -> Setting:
        """The section itself, which counts as given even if it is empty."""
        return Setting(None, self._sources[0][0]) if self._sources else Setting(None, self.path, is_given=False)

    def names(self) -> list[str]:
        """Lists the keys that the section has."""
        return list(dict.fromkeys(name for _, values in self._sources for name in values))

    def get(self, name: str, default: Any = None) -> Setting:
        """Gives a key's value as it is. Null stands for the default."""
        found = self._found(name)
        return Setting(found[0][1], found[0][0]) if found else Setting(default, (*self.path, name), is_given=False)

    def section(self, name: str) -> "Reader":
        """Gives a section within this one, which is empty if it is missing."""
        return Reader(self.file, (*self.path, name), self._found(name))

    def sections(self, name: str) -> list["Reader"]:
        """Gives the sections in a list."""
        listed = self.get(name)
        if not (isinstance(listed.value, list | tuple) and listed.value):
            raise self.file.error(listed.path, "must be a list with at least one entry")
        paths = [(*listed.path, str(position)) for position in range(len(listed.value))]
        return [Reader(self.file, path, [(path, each)]) for path, each in zip(paths, listed.value, strict=True)]

    def over(self, defaults: "Reader") -> "Reader":
        """Gives this section with another beneath it, for the keys that it lacks."""
        return Reader(self.file, self.path, [*self._sources, *defaults._sources])

    def number(self, name: str, default: float | None, least: float = 0, most: float = math.inf) -> Setting:
        """Gives a key that holds a number within these bounds."""
        return self.as_number(self.get(name, default), least, most)

    def whole_number(self, name: str, default: int, least: int = 1, most: int = 2**53) -> Setting:
        """Gives a key that holds a count, which may be written as `1.0e7`."""
        setting = self.number(name, default, least, most)
        if not setting.value.is_integer():
            raise self.file.error(setting.path, f"must be a whole number, not {setting.value:g}")
        return setting.becomes(int(setting.value))

    def as_number(self, setting: Setting, least: float = -math.inf, most: float = math.inf) -> Setting:
        """Checks a number. It may be text, since PyYAML leaves `3e-4` as that in a mapping that it has loaded."""
        problem = f"must be a number, not {reprlib.repr(setting.value)}"
        try:
            number = float(setting.value)
        except (TypeError, ValueError, OverflowError):
            raise self.file.error(setting.path, problem) from None
        if isinstance(setting.value, bool) or not math.isfinite(number):
            raise self.file.error(setting.path, problem)
        if not least <= number <= most:
            bound = f"at least {least:,}" if number < least else f"at most {most:,}"
            raise self.file.error(setting.path, f"must be {bound}, not {number:g}")
        return setting.becomes(number)

    def flag(self, name: str, default: bool) -> Setting:
        """Gives a key that holds true or false."""
        setting = self.get(name, default)
        if not isinstance(setting.value, bool):
            raise self.file.error(setting.path, f"must be true or false, not {reprlib.repr(setting.value)}")
        return setting

    def word(self, name: str, default: str | None, choices: Collection[str]) -> Setting:
        """Gives a key that holds one of a few words."""
        setting = self.get(name, default)
        if setting.value is None:
            raise self.file.error(setting.path, f"is required; choose from {', '.join(choices)}")
        word = shorten(str(setting.value)).strip().lower()
        if word not in choices:
            raise self.file.error(setting.path, f"cannot be {word!r}; {suggest(word, choices)}")
        return setting.becomes(word)

    def without_twin(self, *names: str, unless: Any = _NO_VALUE, advice: str = "") -> None:
        """Lists these keys if they are given. `unless` is a value that asks for what Covey does anyway."""
        for setting in map(self.get, names):
            if setting.is_given and setting.value != unless:
                self.file.unused(setting, advice)

    def _found(self, name: str) -> list[tuple[KeyPath, Any]]:
        """Gives the key's values, nearest first. A null hides those beneath it."""
        for at, _ in self._sources:
            self.file.asked(at, name)
        found = []
        for at, values in self._sources:
            if name in values and values[name] is None:
                break
            if name in values:
                found.append(((*at, name), values[name]))
        return found


def _short_key(path: KeyPath) -> str:
    """Leaves out the behaviour or the lesson that a key is in."""
    if "completion_criteria" in path:
        return ".".join(path[path.index("completion_criteria") :])
    skipped = {"behaviors": 2, "default_settings": 1}.get(path[0], 0)
    return shorten(".".join(path[skipped:] or path), 160)


def _shown_lines(lines: Collection[int], is_given: bool) -> str:
    if not lines:
        return "" if is_given else " (by default)"
    return f" (line{'s' * (len(lines) > 1)} {', '.join(map(str, sorted(lines)))})"
