"""The checkpoint file: safetensors, with its description as JSON in the header."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from common.config import Config
from common.data.codec import Columns
from common.data.spec import EnvSpec
from common.errors import InputError
from common.files import check_format
from common.policy.exported import ExportedPolicy, Version

FORMAT = 1


class Description(BaseModel):
    format: int = FORMAT
    config: Config
    spec: EnvSpec
    member: int
    version: Version


@dataclass(frozen=True)
class Checkpoint:
    description: Description
    policy: ExportedPolicy
    state: Columns
    """All that a learner needs to carry on: networks, targets, optimisers, the normaliser and its random stream."""

    def to_bytes(self) -> bytes:
        tensors = {"graph": np.frombuffer(self.policy.graph, np.uint8)}
        tensors |= {f"variables/{name}": array for name, array in self.policy.variables.items()}
        tensors |= {f"state/{name}": array for name, array in self.state.items()}
        contiguous = {name: np.asarray(array, order="C") for name, array in tensors.items()}
        return safetensors.numpy.save(contiguous, metadata={"covey": self.description.model_dump_json()})

    @classmethod
    def read(cls, path: Path, with_state: bool = True) -> "Checkpoint":
        if path.suffix.lower() == ".onnx":
            raise InputError(f"{path} is an exported policy, for onnxruntime; give a run directory or a checkpoint")
        try:
            with safetensors.safe_open(path, framework="numpy") as file:
                description = _describe(path, (file.metadata() or {})["covey"])

                def group(prefix: str) -> Columns:
                    names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118 (not a dict)
                    return {name.removeprefix(prefix): file.get_tensor(name) for name in names}

                policy = ExportedPolicy(description.version, file.get_tensor("graph").tobytes(), group("variables/"))
                return cls(description, policy, group("state/") if with_state else {})
        except OSError as error:
            raise InputError(f"cannot read the checkpoint {path}: {error.strerror or error}") from error
        except (safetensors.SafetensorError, KeyError, TypeError, ValidationError, json.JSONDecodeError) as error:
            raise InputError(f"{path} is damaged, or not a Covey checkpoint ({str(error).splitlines()[0]})") from error


def _describe(path: Path, text: str) -> Description:
    check_format(path, json.loads(text)["format"], FORMAT)
    return Description.model_validate_json(text)
