"""Hands classes, factories and registrations from the process that called `covey.train` to its own children.

One that is defined in a script or a notebook cannot be imported elsewhere, so it is pickled. The pickle goes only
through a pipe that a child inherits, and never to the network or the disk.
"""

import os
import sys
from collections.abc import Mapping
from typing import Any

import cloudpickle

from common.errors import InputError
from common.process.lifeline import lifeline
from common.process.user_modules import describe_error

handed: dict[str, Any] = {}
"""What each `env.id` or wrapper's name stands for in this process, if it was given as an object."""


def pack(objects: Mapping[str, Any]) -> bytes:
    """Pickles objects by name, with the import path that they may need."""
    pickles = {}
    for name, each in objects.items():
        try:
            pickles[name] = cloudpickle.dumps(each)
        except Exception as error:
            raise InputError(
                f"{name} cannot be handed to the actors ({describe_error(error)}); open files, sockets and locks in "
                "its constructor, or move it into a module"
            ) from error
    packed: bytes = cloudpickle.dumps(([os.path.abspath(folder) for folder in sys.path], pickles))  # noqa: PTH100
    return packed


def unpack(packed: bytes) -> None:
    """Takes in what the parent process packed."""
    folders, pickles = cloudpickle.loads(packed)
    own = list(sys.path)
    sys.path[:] = dict.fromkeys([*folders, *own])  # in the parent's order, so that each name finds the same module
    try:
        for name, pickled in pickles.items():
            handed[name] = cloudpickle.loads(pickled)
    except Exception as error:
        raise InputError(f"an actor cannot load {name}: {describe_error(error)}") from error
    finally:
        sys.path[:] = dict.fromkeys([*own, *sys.path])


def receive() -> None:
    """Takes in what `covey.train` sent down the pipe, if that started this process."""
    if packed := lifeline.handed:
        lifeline.handed = b""
        unpack(packed)
