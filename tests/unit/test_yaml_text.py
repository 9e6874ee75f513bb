"""Stray blanks, and input that is past a limit."""

import json

import pytest
import yaml

from common.config import yaml_text
from common.config.sources import parse_assignments
from common.errors import InputError

CLEAN = "a:\n  b: [1, 'x']\n  c:\n    - 2\n    - {d: e}\n  f: &g 3\nh: *g\ni: |\n  text\n    more\nj: word\n"


def parse(text):
    return yaml_text.parse(text, "config.yaml")[0]


@pytest.mark.parametrize("blank", ["\t", "\xa0", "\u202f", " \t\xa0"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (": ", ":_"),
        (": ", "_: "),
        ("- ", "-_"),
        (", ", ",_"),
        ("g 3", "g_3"),
        ("word\n", "word_\n_\n_# note\n_"),
        ("]\n", "]_# note\n"),
        ("2\n", "2_# note\n"),
        ("|\n", "|_\n"),
        (":\n", ":_\r\n"),
    ],
)
def test_a_stray_blank_is_a_space(blank, old, new):
    assert parse(CLEAN.replace(old, new.replace("_", blank))) == yaml.safe_load(CLEAN)


@pytest.mark.parametrize("indentation", ["\xa0\xa0", "\xa0 "])
def test_no_break_spaces_indent(indentation):
    text = CLEAN.replace("    more", "  more")
    assert parse(text.replace("  ", indentation)) == yaml.safe_load(text)


def test_tabs_indent_only_within_brackets():
    assert parse(json.dumps({"a": {"b": [1]}}, indent="\t")) == {"a": {"b": [1]}}
    for text in ("a:\n\tb: 1", "a: x\n\tb: 1", "a:\r \tb: 1", "a: |\n\ttext"):
        with pytest.raises(InputError, match=r"line 2: .*not a tab"):
            parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "a: 'b:\tc:\xa0d\t#e\xa0'",
        'a: "\xa0b:\tc\\\t,\xa0d\xa0\n  \xa0e"',
        "a: |\n  \xa0b:\tc\t# d \t\n  \te  \n  \xa0\nf: 1",
        "a: |\n  \t# b\n  c:\xa0d\n",
        "a: >\n  b\xa0\n  \xa0c\n  \td\n  e\n",
        "a: |2\n    b\n  \xa0c\t\n",
        "a: two\xa0words",
    ],
)
def test_text_stays_as_typed(text):
    assert parse(text) == yaml.safe_load(text)


@pytest.mark.parametrize("text", ["\xa0a", "a\xa0", "a:\xa0b", "a\xa0#b", "-\xa0a", "a\tb", "a \xa0\n" * 40, "1e3"])
def test_a_dumped_string_reads_back(text):
    assert parse(yaml_text.dump({text: [text]})) == {text: [text]}


def test_a_character_that_json_escapes_twice_is_one_character():
    document = {"name": "\U0001f680"}
    assert parse(json.dumps(document)) == document


LONG = {
    "spaces": ("seed:" + " " * 200_000 + "1", 1),
    "tabs": ("seed:" + "\t" * 200_000 + "1", 1),
    "lines": ("\t\n" * 100_000 + "seed: 1", 1),
    "digits": ("seed: " + "1" * 200_000 + "x", "1" * 200_000 + "x"),
    "exponent": ("seed: 1.1e" + "1" * 200_000 + "x", "1.1e" + "1" * 200_000 + "x"),
}


@pytest.mark.parametrize("case", LONG)
def test_long_input_within_the_limits_is_read(case):
    text, value = LONG[case]
    assert parse(text) == {"seed": value}
    assert parse(yaml_text.dump(value)) == value


MERGES = "".join(f"m{n + 1}: &m{n + 1} {{<<: [{f'*m{n},' * 9}]}}\n" for n in range(12))
REFUSED = {
    "aliased string": (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 15_000}]", "more than 2,000,000 characters"),
    "aliases of aliases": (
        f"a: &a {'x' * 100_000}\nb: &b [{'*a,' * 300}]\nc: [{'*b,' * 300}]",
        "more than 2,000,000 characters",
    ),
    "long prefix": (f"{{{'k' * 250}: " * 20 + f"[{'1,' * 1000}]" + "}" * 20, "more than 2,000,000 characters"),
    "merges": ("m0: &m0 {a: 1}\n" + MERGES, "expands to more than"),
    "merges itself": ("a: &a {<<: *a}", "refers to itself"),
    "many values": ("[" + "1," * 120_000 + "]", "more than 100,000 values"),
    "many lines": ("-\n" * 120_000, "more than 100,000 values"),
    "many nests": ("[" + ("[" * 30 + "]" * 30 + ",") * 4000 + "]", "more than 100,000 values"),
    "brackets": ("[" * 200_000, "more than 32 levels"),
    "dashes": ("- " * 100_000, "more than 32 levels"),
    "dots": ("a." * 100 + "a: 1", "more than 32 levels"),
    "integer": ("a: " + "9" * 200_000, "line 1: a number has more than 100 digits"),
    "key": ("k" * 1000 + ": 1", "line 1: a key is longer than 256 characters"),
    "explicit key": ("? " + "k" * 200_000 + "\n: 1", "line 1: a key is longer than 256 characters"),
    "huge key": ("k" * 200_000 + ": 1", "line 1: a key is longer than 256 characters"),
    "alias name": ("a: *" + "k" * 200_000, "undefined alias"),
    "size": ("#" * 300_000, "larger than a config may be"),
    "half a character": ('a: "\\ud83d"', "line 1: .*not a valid str"),
    "escape": ('a: "\\UFFFFFFFF"', "not valid YAML"),
    **{tag: (f"a: !!{tag} x", f"line 1: .*not a valid {tag}") for tag in ("bool", "int", "float", "timestamp")},
}


@pytest.mark.parametrize("case", REFUSED)
def test_input_past_a_limit_gets_a_short_message(case):
    text, message = REFUSED[case]
    with pytest.raises(InputError, match=message) as refusal:
        parse_assignments([f"env.kwargs={text}"])
    assert len(str(refusal.value)) < 300
