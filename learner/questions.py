"""Answers one question about the user's code, for a process that has no torch. See `common.process.learner_call`."""

import json
import sys
from pathlib import Path
from typing import Any

import torch

from common.config import Config
from common.config.layers import Layer
from common.config.loading import OwnAlgorithm, validate
from common.data.spec import EnvSpec
from common.errors import InputError
from learner.assembly import UserCode
from learner.training.member import Member
from learner.user_code.algorithms import algorithm_name, find_algorithm
from learner.user_code.modules import load_file


def resolve(layers: list[dict[str, Any]], file: str, name: str | None) -> str:
    """Validates a config with the class in its `algorithm.file`, and gives it as JSON that needs no such class."""
    algorithm = find_algorithm(load_file(Path(file), "algorithm").module, name)
    own = OwnAlgorithm(algorithm_name(algorithm), algorithm.config_class())
    return validate([Layer(**layer) for layer in layers], own).model_dump_json()


def try_out(config: str, spec: str | None, copies: dict[Any, str]) -> str:
    """Loads the user's files. Given a spec, it also builds, updates and exports the algorithm, as a learner will."""
    parsed = Config.model_validate_json(config)
    code = UserCode(parsed, {part: Path(path) for part, path in copies.items()})
    if spec:
        highest = {key: rule.bounds[1] for key, rule in parsed.evolution.search.items()}
        Member(parsed.with_hyperparameters(highest), EnvSpec.from_json(spec), code, torch.device("cpu"))
    return ""


def _main(question: str, answer: Path) -> None:
    arguments = json.load(sys.stdin)
    try:
        text = resolve(**arguments) if question == "resolve" else try_out(**arguments)
    except InputError as error:
        answer.write_text(str(error), encoding="utf-8")
        sys.exit(error.exit_status)
    answer.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    _main(sys.argv[1], Path(sys.argv[2]))
