"""Every path that a user gives has its `~` expanded, and is refused with one message if it cannot be used."""

import os
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
import typer
from harness import refusal
from typer.testing import CliRunner

import covey
from common.errors import InputError
from common.files import user_path
from common.runs.directory import find_checkpoint
from covey.cli import app

UNKNOWN_USER = "~no-such-user/x"
BAD_PATHS = {
    "long name": ("x" * 300, "a name of more than 255 bytes"),
    "long name in a missing folder": ("missing/" + "x" * 300, "a name of more than 255 bytes"),
    "long path": ("x/" * 2000, "longer than 3,800 bytes"),
    "unknown user": (UNKNOWN_USER, "unknown user"),
}


def path_parameters():
    commands = typer.main.get_command(app).commands
    for registered in app.registered_commands:
        hints = get_type_hints(registered.callback)
        for parameter in commands[registered.name].params:
            if Path in (hints[parameter.name], *get_args(hints[parameter.name])):
                yield pytest.param(registered.name, parameter, id=f"{registered.name} {parameter.opts[0]}")


@pytest.mark.parametrize(("command", "parameter"), list(path_parameters()))
def test_every_path_of_every_command_is_checked(command, parameter):
    flag = [] if parameter.param_type_name == "argument" else parameter.opts[:1]
    for path, message in BAD_PATHS.values():
        error = CliRunner().invoke(app, [command, *flag, path]).exception
        assert isinstance(error, InputError)
        assert message in str(error)


@pytest.mark.parametrize("case", [*BAD_PATHS, "null"])
@pytest.mark.parametrize(
    "call",
    [
        lambda path: covey.train("pendulum", path),
        lambda path: covey.train("pendulum", dump=path),
        lambda path: covey.score("pendulum", path),
        covey.load_policy,
        find_checkpoint,
    ],
    ids=["train", "dump", "score", "load_policy", "find_checkpoint"],
)
def test_the_python_api_checks_its_paths(call, case):
    path, message = BAD_PATHS.get(case, ("a\0b", "a character that no path can have"))
    with pytest.raises(InputError, match=message):
        call(path)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("variable", "command"),
    [
        ("COVEY_RUN_DIR", ["train", "pendulum"]),
        ("COVEY_CACHE_DIR", ["train", "pendulum"]),
        ("COVEY_CACHE_DIR", ["learner"]),
        ("COVEY_TOKEN_FILE", ["status"]),
    ],
)
def test_a_path_in_a_variable_is_checked(variable, command):
    assert "unknown user" in refusal(*command, env=os.environ | {variable: UNKNOWN_USER})
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "command",
    [["train", "pendulum", "--run-dir"], ["evolver", "pendulum", "--run-dir"], ["score", "pendulum", "--out"]],
    ids=lambda command: command[0],
)
def test_a_run_directory_must_be_short_enough_for_its_database(command):
    assert "too long for a run directory" in refusal(*command, "/".join(["x" * 200] * 3))
    assert not list(Path().iterdir())


def test_a_tilde_that_no_shell_expanded_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert CliRunner().invoke(app, ["certs", "~/certs"]).exit_code == 0
    assert (tmp_path / "home/certs/ca.pem").exists()


def test_a_loop_of_links_is_refused():
    Path("loop").symlink_to("loop")
    with pytest.raises(InputError, match="cannot use the path 'loop/x'"):
        user_path("loop/x")
