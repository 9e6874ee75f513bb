"""Goal-conditioned environments, and the columns with which their steps are replayed in hindsight.

Only actors have the environment's `compute_reward`. So with each observation they store K other goals, and for each of
those how the window that starts there would have gone. Replay then only has to choose among them.
"""

from common.data.spaces import Space
from common.data.spec import EnvSpec
from common.errors import InputError

ACHIEVED = "observation/achieved_goal"
DESIRED = "observation/desired_goal"

GOALS = "hindsight_goal"
"""[K, *goal]: goals that the episode achieved later."""
REWARDS = "hindsight_reward"
"""[K, steps in a window]: the rewards of the next steps, had that been the goal."""
LENGTHS = "hindsight_length"
"""[K]: after how many of those steps the episode would have terminated, or 0 if it would not."""
HINDSIGHT_COLUMNS = (GOALS, REWARDS, LENGTHS)


def has_goals(spec: EnvSpec) -> bool:
    """Says whether the observation has an achieved and a desired goal."""
    return ACHIEVED in spec.observations and DESIRED in spec.observations


def goal_space(spec: EnvSpec) -> Space:
    """Gives the desired goal's space. Raises InputError unless an achieved goal can take its place."""
    if not has_goals(spec):
        raise InputError(
            "replay.hindsight needs a Dict observation with the arrays achieved_goal and desired_goal, but the "
            f"observation is {spec.observation}"
        )
    achieved, desired = spec.observations[ACHIEVED].space, spec.observations[DESIRED].space
    if (achieved.shape, achieved.sizes, achieved.starts) != (desired.shape, desired.sizes, desired.starts):
        raise InputError(
            f"replay.hindsight cannot put achieved_goal, {achieved}, in the place of desired_goal, {desired}"
        )
    return desired
