"""A run's own copy of its demonstrations. It is a replay dump, with a further entry in its metadata."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from common.checksums import DamagedError, read_metadata
from common.data.spaces import Space
from common.data.spec import EnvSpec, same_actions
from common.errors import InputError

METADATA_KEY = "covey_demonstrations"


class Contents(BaseModel):
    """What the copy holds."""

    paths: list[str]
    """The `demonstrations.path` that it was made from."""
    spec: EnvSpec
    first_episode: str
    """The name of its first episode, for messages."""
    episodes: int
    steps: int
    notes: list[str]
    """What the user should be told of them."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads it from the copy's header. Raises InputError if that is missing or damaged."""
        try:
            return cls.model_validate_json(read_metadata(path)[METADATA_KEY])
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        except (KeyError, ValueError) as error:
            raise DamagedError(path, "its header cannot be read") from error


def check_fit(recorded: EnvSpec, wanted: EnvSpec, episode: str, other: str = "the environment") -> None:
    """Raises InputError, which names the episode, unless what was `recorded` can stand for steps of `wanted`.

    It may have further parts in its observation, floats of another width, and masks or none.
    """
    for name, (_, space) in wanted.observations.items():
        if name not in recorded.observations:
            raise InputError(
                f"{episode}: its observation is {recorded.observation}, but {other}'s is {wanted.observation}"
            )
        if _essence(own := recorded.observations[name].space) != _essence(space):
            advice = "; covey.write_demonstrations takes its types from `env`" if own.size == space.size else ""
            raise InputError(f"{episode}: its {name} is {own}, but {other}'s is {space}{advice}")
    if not same_actions(recorded.action, wanted.action):
        raise InputError(f"{episode}: its action space is {recorded.action}, but {other}'s is {wanted.action}")


def _essence(space: Space) -> tuple[object, ...]:
    is_any_number = space.kind == "categories" or space.dtype.startswith("float")
    return space.kind, space.shape, space.sizes, space.starts, is_any_number or space.dtype
