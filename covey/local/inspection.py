"""Tries a config's environment and the user's own code before anything is started."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path

from actor.environments import open_environment
from common.config import Config
from common.data.layout import Layout
from common.data.sizes import check_batch_fits
from common.process.learner_call import call_learner, has_torch
from common.runs.user_files import Part, named_files
from replay.persistence.dump import check_dump


def check_environment(config: Config) -> Layout | None:
    """Opens one copy of the environment, checks that the config can train on it, and returns its data layout.

    It returns None for an environment that a person must start, such as the Unity editor, so that they start it only
    once.
    """
    if config.env.abilities.one_instance:
        return None
    with output_to_stderr(), closing(open_environment(config.env, copies=1)) as environment:
        spec = environment.spec
    spec.check_trainable(config)
    layout = Layout.of(config, spec)
    check_batch_fits(config, layout)
    return layout


def check_start(config: Config, layout: Layout | None) -> None:
    """Checks the replay dump that `replay.start_from` names, against `layout` if that is known."""
    if config.replay.start_from:
        check_dump(Path(config.replay.start_from), layout)


def check_user_code(config: Config, layout: Layout | None, copies: Mapping[Part, Path]) -> None:
    """Loads the user's files, or `copies` in their place. With a `layout` it also builds, updates and exports them."""
    if named_files(config) and has_torch():
        job = {"config": config.model_dump_json(), "spec": layout and layout.spec.to_json(), "copies": copies}
        call_learner("try_out", job)


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """Keeps what a simulator prints, from Python or from C, out of a command's JSON."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)
