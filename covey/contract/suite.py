"""Runs every check of the contract on one algorithm."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from common.errors import InputError, RunError
from common.files import user_path
from covey.contract.checks import CHECKS, ContractError, NotApplicableError, Subject
from learner.algorithms.base import Algorithm
from learner.user_code.algorithms import check_class, find_algorithm
from learner.user_code.modules import load_file


def check_algorithm(
    algorithm: type[Algorithm] | str | Path, overrides: Mapping[str, Any] | None = None, *, quiet: bool = False
) -> dict[str, str]:
    """Checks that an algorithm learns, bootstraps, resumes, exports, evolves and compiles, in about half a minute.

    `algorithm` is a class, or the file that defines it. `overrides` has dotted config keys, such as
    `{"algorithm.policy_delay": 3}`. It gives each check's outcome, `passed` or `skipped: WHY`, and prints them unless
    it is `quiet`. If any fails, it raises an AssertionError that names them all.
    """
    overrides = dict(overrides or {})
    if isinstance(algorithm, str | Path):
        module = load_file(user_path(algorithm), "algorithm").module
        algorithm = find_algorithm(module, overrides.get("algorithm.name"))
    if not (isinstance(algorithm, type) and issubclass(algorithm, Algorithm)):
        raise InputError(f"give a file, or a subclass of covey.algorithms.Algorithm, not {algorithm!r}")
    check_class(algorithm)
    subject = Subject(algorithm, overrides)
    outcomes = {}
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # more would only slow such small networks
    try:
        with torch.random.fork_rng([]):
            for check in CHECKS:
                try:
                    check(subject)
                except NotApplicableError as reason:
                    outcomes[check.__name__] = f"skipped: {reason}"
                except (ContractError, RunError) as error:
                    outcomes[check.__name__] = f"failed: {error}"
                else:
                    outcomes[check.__name__] = "passed"
                if not quiet:
                    print(f"{check.__name__:<12}{outcomes[check.__name__]}", flush=True)
    finally:
        torch.set_num_threads(threads)
    failures = [f"{name} {outcome}" for name, outcome in outcomes.items() if outcome.startswith("failed")]
    if failures:
        raise ContractError("\n".join([f"{algorithm.__name__} breaks the contract", *failures]))
    return outcomes
