"""YAML as people write it: `3e-4` is a number, `010` is ten, and a repeated key is a mistake."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from common.errors import InputError

MAX_BYTES = 256 * 1024
MAX_VALUES = 100_000

_TAG = "tag:yaml.org,2002:"
_INTEGER = re.compile(r"^[-+]?[0-9][0-9_]*$")
_FLOAT = re.compile(
    r"^([-+]?([0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))$"
)


class _Loader(yaml.SafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    pass


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.removeprefix(_TAG) in ("bool", "null", "merge")]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(_TAG + "int", _INTEGER, list("-+0123456789"))
    _side.add_implicit_resolver(_TAG + "float", _FLOAT, list("-+.0123456789"))
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value.replace("_", "")))


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is larger than a config may be ({MAX_BYTES // 1024} KiB)")
    try:
        return raw.decode(_encoding(raw))
    except UnicodeDecodeError:
        # Older Windows editors save in the system's code page. The parser refuses what is not text at all.
        return raw.decode("cp1252", errors="replace")


def _encoding(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in raw[:2]:
        return "utf-16-be" if raw[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def parse(text: str, source: str) -> tuple[Any, dict[str, int]]:
    """The document, and the line of each dotted key in it."""
    # Text pasted from a web page is often indented with no-break spaces.
    text = re.sub(r"(?m)^[ \xa0]+|(?<=:)\xa0", lambda spaces: " " * len(spaces[0]), text)
    # YAML allows tabs after a value or a colon, but PyYAML does not.
    text = re.sub(r"(?m)[ \t]+(?=\r?$)|(?<=:)\t+|\t+(?=#)", " ", text)
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None, {}
        lines: dict[str, int] = {}
        for count, (key, line) in enumerate(_walk(root, "", source)):
            if count > MAX_VALUES:
                raise InputError(f"{source} expands to more than {MAX_VALUES:,} values")
            lines[key] = line
        return loader.construct_document(root), lines
    except yaml.MarkedYAMLError as error:
        problem = "indent with spaces, not a tab" if "'\\t'" in str(error.problem) else error.problem
        where = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{where}: not valid YAML: {problem}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from error
    except RecursionError as error:
        raise InputError(f"{source} is nested too deeply, or refers to itself") from error


def _walk(node: yaml.Node, prefix: str, source: str) -> Iterator[tuple[str, int]]:
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield f"{prefix}{index}", item.start_mark.line + 1
            yield from _walk(item, f"{prefix}{index}.", source)
    elif isinstance(node, yaml.MappingNode):
        seen: dict[str, int] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{source}, line {line}: a key must be a plain name")
            name = prefix + key.value
            if name in seen:
                raise InputError(f"{source}, line {line}: duplicate key {name}, first given on line {seen[name]}")
            seen[name] = line
            if key.tag != _TAG + "merge":
                key.tag = _TAG + "str"
            yield name, line
            yield from _walk(value, f"{name}.", source)


def dump(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
