"""Checks what `reset` and `step` give besides the observation, and never casts it to fit."""

import reprlib
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np

from actor.environments.recovery import ExitedError
from common.data.observing import MisfitError
from common.process.user_modules import describe_error

PLAIN_REWARDS = frozenset({float, int, np.float64, np.float32})
PLAIN_FLAGS = frozenset({bool, np.bool_})


def checked_reward(reward: Any) -> float:
    """Gives a reward as a float. An array of one value passes."""
    array = np.asarray(reward, object if isinstance(reward, list | tuple) and len(reward) != 1 else None)
    if array.size != 1:
        raise MisfitError(
            f"the reward has {array.size} values, {_brief(reward)}, but must be one; combine them in env.wrappers"
        )
    if array.dtype.kind not in "biuf" and not hasattr(array.item(), "__float__"):
        raise MisfitError(f"the reward is {_brief(reward)}, but must be a number")
    return float(array.item())


def checked_flag(name: str, flag: Any) -> bool:
    """Gives `terminated` or `truncated` as a bool. A 0 or a 1 passes, and so does an array of one."""
    array = np.asarray(flag, object if isinstance(flag, list | tuple) else None)
    if array.size != 1 or array.item() not in (0, 1):
        raise MisfitError(f"{name} is {_brief(flag)}, but must be True or False")
    return bool(array.item())


def checked_info(info: Any) -> Mapping[str, Any]:
    """Gives an info as a mapping. None stands for an empty one."""
    if type(info) is not dict and info is not None and not isinstance(info, Mapping):
        raise MisfitError(f"info is {_brief(info)}, but must be a dict")
    return info or {}


def checked_reset(result: Any) -> tuple[Any, Mapping[str, Any]]:
    """Gives the observation and the info that a reset returned."""
    if type(result) is tuple and len(result) == 2 and type(result[1]) is dict:
        return result  # the checks below take longer than a simple environment's reset
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
        raise MisfitError(f"it returns {_brief(result)}, but must return a pair, as in `return observation, {{}}`")
    return result[0], result[1] or {}


def unless_fatal(error: BaseException, method: str, prefix: str) -> Exception:
    """Gives back an error that costs only episodes, and raises one that no rebuilding can mend.

    `prefix` goes before the message of a misfit, to say whose `method` gave it.
    """
    if misfit := _as_misfit(error):
        raise MisfitError(f"{prefix}{misfit}") from error
    if not isinstance(error, Exception):
        raise ExitedError(f"the environment exited in {method}(): {describe_error(error)}") from error
    return error


def _as_misfit(error: BaseException) -> MisfitError | None:
    """Gives the fault behind an error, if that is one in the form of what `step` returned."""
    if isinstance(error, MisfitError):
        return error
    # A wrapper may unpack the result before Covey sees it, so only Python's message tells of the fault.
    unpacking = traceback.extract_tb(error.__traceback__)[-1].line or ""
    if not (isinstance(error, ValueError | TypeError) and "unpack" in str(error) and ".step(" in unpacking):
        return None
    if "(expected 5, got 4)" in str(error):
        return MisfitError("it gives 4 values, as in the old Gym; give terminated and truncated in place of done")
    return MisfitError(f"it must give observation, reward, terminated, truncated and info ({error})")


def _brief(value: Any) -> str:
    return " ".join(reprlib.repr(value.tolist() if isinstance(value, np.ndarray) else value).split())
