"""The checkpoint file: safetensors, with its description as JSON in the header."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from common.checksums import BLANK, UNREADABLE_HEADER, DamagedError, check_tensors, copy_tensors, read_metadata, sealed
from common.config import Config
from common.config.environments import as_first_release_meant
from common.data.codec import Columns
from common.data.game import GameSpec
from common.data.spec import EnvSpec
from common.errors import InputError
from common.files import check_format
from common.policy.exported import ExportedPolicy, Version

FORMAT = 1

# These names in `Checkpoint.state` are part of the format.
_NETWORKS = "networks/"  # a policy variable NAME that the learner stores is at networks/NAME
_RANDOM = "random/"
_UPDATES = "updates"


class Description(BaseModel):
    """The JSON header of a checkpoint, which says what was trained, on what, and how far."""

    format: int = FORMAT
    config: Config
    spec: EnvSpec
    member: int
    version: Version
    trained: dict[str, list[str]] | None = None
    """For each key of `Checkpoint.state` that an optimiser trains, the state keys of its target copies.

    Release 0.1 did not write this field. `Checkpoint.trained` gives it for a checkpoint of any release.
    """
    files: dict[str, str] = {}
    """The hashes of the `network.file` and `algorithm.file` that it was trained with, by section."""
    run: str | None = None
    """The name of the run's directory. The evolver fills in this and the next two, which release 0.1 did not write."""
    run_id: str | None = None
    env_steps: int | None = None
    """The run's environment steps when it was saved."""
    unity_package: str | None = None
    """The version of ML-Agents in the Unity players that it was trained with, if the run knew it."""
    policy: str | None = None
    """In a game, the name of the policy that this is. `config` and `spec` are that policy's."""
    game: GameSpec | None = None
    progress: dict[str, Any] | None = None
    """The parts of the evolver's state from which a lost database is rebuilt."""
    score: dict[str, Any] | None = None
    """The evaluation that made it the run's best. Only the spare copy of the best has this."""

    @property
    def samples(self) -> bool:
        """Whether the policy samples its actions when it is used, unless it is told otherwise."""
        return self.game.samples(self.config) if self.game else bool(self.config.evaluation.sample)


@dataclass(frozen=True)
class Checkpoint:
    """One member's exported policy, together with the state that a learner needs to resume training it."""

    description: Description
    policy: ExportedPolicy
    state: Columns
    """All that a learner needs to carry on: networks, targets, optimisers, the normaliser and its random stream."""

    @property
    def trained(self) -> dict[str, list[str]]:
        """Maps each state key that an optimiser trains to the state keys of its target copies."""
        if self.description.trained is None:
            return _trained_in_release_0_1(self.state)
        return self.description.trained

    def trained_weights(self) -> Columns:
        """Returns the arrays that an optimiser trains, by their keys in the state."""
        trained = self.trained
        return {key: array for key, array in self.state.items() if key in trained}

    def with_weights(self, weights: Columns) -> "Checkpoint":
        """Returns a copy with other trained weights, which are keyed as `trained_weights` keys them.

        Each weight's target copies and its policy variable take the new value too. All else stays as it is,
        including policy variables that are not in the state, such as a hyperparameter that the graph reads.
        """
        trained = self.trained
        changed: Columns = {}
        for key, array in weights.items():
            changed[key] = array
            for target in trained[key]:
                changed[target] = array
        variables = {name: changed.get(_NETWORKS + name, array) for name, array in self.policy.variables.items()}
        return replace(self, policy=replace(self.policy, variables=variables), state=self.state | changed)

    def for_member(self, member: int, config: Config, updates: int) -> "Checkpoint":
        """Returns a copy from which another member can carry on, with that member's config and count of updates.

        The random stream is left out, so the learner that loads the copy keeps its own.
        """
        state = {key: array for key, array in self.state.items() if not key.startswith(_RANDOM)}
        state[_UPDATES] = np.array(updates)
        description = self.description.model_copy(update={"member": member, "config": config, "score": None})
        return replace(self, description=description, state=state)

    def to_bytes(self) -> bytes:
        """Returns the contents of the checkpoint's file."""
        tensors = {"graph": np.frombuffer(self.policy.graph, np.uint8)}
        tensors |= {f"variables/{name}": array for name, array in self.policy.variables.items()}
        tensors |= {f"state/{name}": array for name, array in self.state.items()}
        contiguous = {name: np.asarray(array, order="C") for name, array in tensors.items()}
        return sealed(safetensors.numpy.save(contiguous, {"covey": self.description.model_dump_json()} | BLANK))

    @classmethod
    def read(cls, path: Path, with_state: bool = True) -> "Checkpoint":
        """Reads a checkpoint file, and raises InputError if it is missing, damaged or of a later format.

        Without `with_state`, only the description and the policy are loaded and checked, which is enough for acting.
        Damage raises the subclass DamagedError.
        """
        if path.suffix.lower() == ".onnx":
            raise InputError(f"{path} is an exported policy, for onnxruntime; give a run directory or a checkpoint")
        with _explaining_errors(path):
            check_tensors(path, with_state)
            with safetensors.safe_open(path, framework="numpy") as file:
                description = _describe(path, (file.metadata() or {})["covey"])

                def group(prefix: str) -> Columns:
                    names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118 (not a dict)
                    return {name.removeprefix(prefix): file.get_tensor(name) for name in names}

                policy = ExportedPolicy(description.version, file.get_tensor("graph").tobytes(), group("variables/"))
                return cls(description, policy, group("state/") if with_state else {})


def read_description(path: Path) -> Description:
    """Reads only a checkpoint's header, and raises as `Checkpoint.read` does."""
    with _explaining_errors(path):
        return _describe(path, read_metadata(path)["covey"])


def check_checkpoint(path: Path, with_state: bool = True) -> Description:
    """Checks a checkpoint as `Checkpoint.read` would, but holds none of its tensors in memory."""
    with _explaining_errors(path):
        return _describe(path, check_tensors(path, with_state)["covey"])


def add_to_description(path: Path, fields: Mapping[str, object], target: Path | None = None) -> None:
    """Adds fields to the description of a checkpoint file, or of a copy of it at `target`.

    All else stays as it is, so that its writer can still read it, but a file without checksums gains them. A damaged
    one raises DamagedError.
    """

    def edit(metadata: Mapping[str, str]) -> Mapping[str, str]:
        with _explaining_errors(path):
            return {**metadata, "covey": json.dumps(json.loads(metadata["covey"]) | dict(fields))}

    copy_tensors(path, target or path, edit)


class _NotACheckpointError(DamagedError):
    def __str__(self) -> str:
        return f"{self.path} is damaged, or not a Covey checkpoint ({self.reason})"


@contextmanager
def _explaining_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read the checkpoint {path}: {error.strerror or error}") from error
    except DamagedError as error:
        if error.reason == UNREADABLE_HEADER:
            raise _NotACheckpointError(path, error.reason) from error
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValidationError, json.JSONDecodeError) as error:
        raise _NotACheckpointError(path, str(error).splitlines()[0]) from error


def _describe(path: Path, text: str) -> Description:
    header = json.loads(text)
    check_format(path, header["format"], FORMAT)
    header["config"]["env"] = as_first_release_meant(header["config"]["env"])
    return Description.model_validate(header)


def _trained_in_release_0_1(state: Columns) -> dict[str, list[str]]:
    """Works out `Description.trained` from the names that release 0.1 gave to its state.

    There a weight networks/NAME is trained if it has Adam's first moment, optimiser/NAME/mean. Its target copy is
    networks/target_NAME, except that the `views` auxiliary keeps its target projector beside its projector.
    """
    projector = "auxiliaries.parts.views.projector."
    target_projector = "auxiliaries.parts.views.target_projector."
    trained = {}
    for key in state:
        name = key.removeprefix(_NETWORKS)
        if f"optimiser/{name}/mean" not in state:
            continue
        if name.startswith(projector):
            target = _NETWORKS + target_projector + name.removeprefix(projector)
        else:
            target = f"{_NETWORKS}target_{name}"
        trained[key] = [target] if target in state else []
    return trained
