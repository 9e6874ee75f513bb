"""Builds the algorithm that a config describes, from Covey's own code and the user's."""

from collections.abc import Mapping
from pathlib import Path

import torch

from common.config import Config
from common.data.spec import EnvSpec
from common.errors import InputError
from common.process.user_modules import describe_error
from common.runs.user_files import Part, named_files
from learner.algorithms import BUILT_IN
from learner.algorithms.base import Algorithm
from learner.networks.parts import Parts
from learner.user_code.algorithms import find_algorithm
from learner.user_code.modules import load_file


class UserCode:
    """A run's `network.file` and `algorithm.file`, each loaded once. Most runs have neither."""

    def __init__(
        self, config: Config, copies: Mapping[Part, Path] | None = None, algorithm: type[Algorithm] | None = None
    ) -> None:
        """`copies` are read in place of the files that the config names. `algorithm` stands for such a file."""
        originals = named_files(config)
        self.paths = {part: (copies or {}).get(part, original) for part, original in originals.items()}
        self.files = {part: load_file(path, part, originals[part]) for part, path in self.paths.items()}
        if "algorithm" in self.files:
            algorithm = find_algorithm(self.files["algorithm"].module, config.algorithm.name)
        self.algorithm = algorithm

    def __bool__(self) -> bool:
        return bool(self.files or self.algorithm)


def build_algorithm(config: Config, spec: EnvSpec, code: UserCode | None = None) -> Algorithm:
    """Builds fresh networks. Without `code`, any files that the config names are loaded from where it says."""
    code = UserCode(config) if code is None else code
    # Without gradients, attention layers would switch to a fused kernel, which cannot be exported.
    torch.backends.mha.set_fastpath_enabled(False)
    network = config.network.model_copy(update={"layer_norm": spec.has_layer_norm(config)})
    parts = Parts(network, code.files["network"].module if "network" in code.files else None)
    if code.algorithm is None:
        return BUILT_IN[config.algorithm.name](config, spec, parts)
    try:
        return code.algorithm(config, spec, parts)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot build {code.algorithm.__name__}: {describe_error(error)}") from error
