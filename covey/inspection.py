"""Tries a config's environment before anything is started."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout

from actor.environments import open_environment
from common.budget import check_batch_fits
from common.config import Config
from common.layout import Layout


def check_environment(config: Config) -> Layout:
    with output_to_stderr(), closing(open_environment(config.env, copies=1)) as environment:
        spec = environment.spec
    spec.check_trainable(config)
    layout = Layout.of(config, spec)
    check_batch_fits(config, layout)
    return layout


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
