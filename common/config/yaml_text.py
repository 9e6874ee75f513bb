"""Reads and writes YAML as people type it: `3e-4` is a number, `010` is ten, and a repeated key is a mistake."""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from common.errors import InputError, shorten
from common.files import decode_text

MAX_BYTES = 256 * 1024
MAX_KEY_LENGTH = 256
MAX_DIGITS = 100
# These three count an alias as a copy of what it refers to, since that is what later code makes of it.
MAX_VALUES = 100_000
MAX_CHARACTERS = 2_000_000
MAX_DEPTH = 32

_TAG = "tag:yaml.org,2002:"
_NO_BREAK_SPACES = "\xa0\u2007\u202f"
_STRAY_BLANKS = "\t" + _NO_BREAK_SPACES

# The repeats are possessive (*+), so that a long text that nearly matches is read only once.
_INTEGER = re.compile(r"[-+]?[0-9][0-9_]*+$")
_FLOAT = re.compile(
    r"""( [-+]? ([0-9][0-9_]*+ (\.[0-9_]*+)? | \.[0-9][0-9_]*+) ([eE][-+]?[0-9]++)?
        | [-+]? \.(inf|Inf|INF)
        | \.(nan|NaN|NAN) )$""",
    re.VERBOSE,
)
_INDENTING_TAB = re.compile(rf"(?<![^\r\n])[ {_NO_BREAK_SPACES}]*+(?P<tab>\t)[ {_STRAY_BLANKS}]*+[^#\r\n]")
_NEXT_INDENTATION = re.compile(rf"(?: *+[\r\n])*+(?P<all>(?P<spaces> *+)[ {_NO_BREAK_SPACES}]*+)")


def read_text(path: Path) -> str:
    """Returns the text of a config file. Raises InputError if it is unreadable, too large or not text."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    _check_size(len(raw), str(path))
    return decode_text(raw, str(path))


def parse(text: str, source: str) -> tuple[Any, dict[str, int]]:
    """Returns the document in `text`, and the line of each dotted key in it. `source` names it in error messages."""
    _check_size(len(text), source)
    try:
        loader = _Loader(text, source)
        root = loader.get_single_node()
        if root is None:
            return None, {}
        index = _KeyIndex(source)
        index.visit(root)
        return loader.construct_document(root), index.lines
    except yaml.MarkedYAMLError as error:
        problem = shorten(str(error.problem), 200)
        if "'\\t'" in problem:
            problem = "indent with spaces, not a tab"
        where = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{where}: not valid YAML: {problem}") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from error


def dump(document: Any) -> str:
    """Returns YAML that `parse` reads back as the same document."""
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _check_size(size: int, source: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{source} is larger than a config may be ({MAX_BYTES // 1024} KiB)")


def _check_values(count: int, source: str) -> None:
    if count > MAX_VALUES:
        raise InputError(f"{source} expands to more than {MAX_VALUES:,} values")


def _check_depth(depth: int, source: str) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"{source} is nested too deeply (more than {MAX_DEPTH} levels), or refers to itself")


def _check_key_length(key: str, where: str) -> None:
    if len(key) > MAX_KEY_LENGTH:
        raise InputError(f"{where}: a key is longer than {MAX_KEY_LENGTH} characters")


class _BlankTolerantLoader(yaml.SafeLoader):
    """Takes stray tabs and no-break spaces for spaces, as text pasted from a web page or a table needs.

    PyYAML's scanner finds the structure with `peek`, and copies values out with `prefix`. Only `peek` is changed here,
    so the characters inside a value stay as they were typed.
    """

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._indenting_tabs = {match.start("tab") for match in _INDENTING_TAB.finditer(text)}
        # Within a quoted or block scalar, this is the column at which its text begins.
        self._verbatim_from = math.inf

    def peek(self, index: int = 0) -> str:
        position = self.pointer + index
        character = self.buffer[position]
        if character not in _STRAY_BLANKS or self.column + index >= self._verbatim_from:
            return character
        if position in self._indenting_tabs and not self.flow_level:
            return character  # its width would be a guess, so PyYAML is left to refuse it
        return " "

    def scan_flow_scalar(self, style: str) -> Any:
        self._verbatim_from = 0
        token = super().scan_flow_scalar(style)
        self._verbatim_from = math.inf
        return token

    def scan_block_scalar(self, style: str) -> Any:
        token = super().scan_block_scalar(style)
        self._verbatim_from = math.inf
        return token

    def scan_block_scalar_ignored_line(self, start_mark: Any) -> None:
        """Finishes the line of a `|` or `>`, and finds the column at which the text below it begins."""
        super().scan_block_scalar_ignored_line(start_mark)
        indentation = _NEXT_INDENTATION.match(self.buffer, self.pointer)
        assert indentation is not None
        # No-break spaces are part of the text, unless it would not be indented without them.
        if len(indentation["spaces"]) > self.indent:
            self._verbatim_from = len(indentation["spaces"])
        else:
            self._verbatim_from = len(indentation["all"])


class _Loader(_BlankTolerantLoader):
    """Stops as soon as a document passes a limit, since PyYAML takes seconds to read a large one to its end."""

    def __init__(self, text: str, source: str) -> None:
        super().__init__(text)
        self._source = source
        self._values = 0

    def fetch_more_tokens(self) -> None:
        _check_depth(len(self.indents) + self.flow_level, self._source)
        super().fetch_more_tokens()
        # PyYAML takes nothing longer than 1,024 characters for a key, and would blame the colon.
        token = self.tokens[-1]
        if isinstance(token, yaml.ScalarToken) and self.peek() == ":" and token.start_mark.line == self.line:
            _check_key_length(token.value, f"{self._source}, line {self.line + 1}")

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        if index is not None:  # a key is not a value, and nor is the root
            self._values += 1
            _check_values(self._values, self._source)
        return super().compose_node(parent, index)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, OverflowError) as error:  # as from `!!bool maybe`
            problem = f"the value is not a valid {node.tag.removeprefix(_TAG)}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from error

    def construct_text(self, node: yaml.ScalarNode) -> str:
        """Joins the two escapes with which JSON writes a character such as an emoji. PyYAML leaves them apart."""
        return self.construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")

    def construct_decimal(self, node: yaml.ScalarNode) -> int:
        digits = self.construct_scalar(node).replace("_", "")
        if len(digits.lstrip("+-")) > MAX_DIGITS:
            line = node.start_mark.line + 1
            raise InputError(f"{self._source}, line {line}: a number has more than {MAX_DIGITS} digits")
        return int(digits)


class _KeyIndex:
    """Records the line of each dotted key, and checks the keys and the document's size with its aliases expanded."""

    def __init__(self, source: str) -> None:
        self.lines: dict[str, int] = {}
        self._source = source
        self._values = 0
        self._characters = 0

    def visit(self, node: yaml.Node, prefix: str = "") -> None:
        if isinstance(node, yaml.MappingNode):
            self._check_keys(node, prefix)
            for key, value in node.value:
                if key.tag != _TAG + "merge":
                    key.tag = _TAG + "str"  # so that `on` and `1` stay names
                self._add(prefix + key.value, key.start_mark.line + 1, value)
        elif isinstance(node, yaml.SequenceNode):
            for position, item in enumerate(node.value):
                self._add(f"{prefix}{position}", item.start_mark.line + 1, item)
        else:
            self._count_characters(node.value)

    def _add(self, name: str, line: int, value: yaml.Node) -> None:
        self._values += 1
        _check_values(self._values, self._source)
        _check_depth(name.count(".") + 1, self._source)  # a dot within a key nests too
        self._count_characters(name)
        self.lines[name] = line
        self.visit(value, f"{name}.")

    def _count_characters(self, text: str) -> None:
        self._characters += len(text)
        if self._characters > MAX_CHARACTERS:
            raise InputError(f"{self._source} expands to more than {MAX_CHARACTERS:,} characters")

    def _check_keys(self, mapping: yaml.MappingNode, prefix: str) -> None:
        first_lines: dict[str, int] = {}
        for key, _ in mapping.value:
            line = key.start_mark.line + 1
            where = f"{self._source}, line {line}"
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{where}: a key must be a plain name")
            _check_key_length(key.value, where)
            if key.value in first_lines:
                first = first_lines[key.value]
                raise InputError(f"{where}: duplicate key {prefix}{key.value}, first given on line {first}")
            first_lines[key.value] = line


class _Dumper(yaml.SafeDumper):
    """Quotes the strings that `_Loader` would otherwise read as something else."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        has_stray_blanks = any(blank in text for blank in _STRAY_BLANKS)
        return self.represent_scalar(_TAG + "str", text, style='"' if has_stray_blanks else None)


# PyYAML's own rules read `3e-4` as a string, `010` as eight and `1:30` as ninety, so numbers get new ones.
_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.removeprefix(_TAG) in ("bool", "null", "merge")]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(_TAG + "int", _INTEGER, list("-+0123456789"))
    _side.add_implicit_resolver(_TAG + "float", _FLOAT, list("-+.0123456789"))
_Loader.add_constructor(_TAG + "int", _Loader.construct_decimal)
_Loader.add_constructor(_TAG + "str", _Loader.construct_text)
_Dumper.add_representer(str, _Dumper.represent_text)
