"""The keys that every kind of environment has, and the account that each kind gives of its abilities."""

from dataclasses import dataclass
from typing import Annotated, Any

from common.config.keys import NEW, PER_MEMBER, Key
from common.config.values import Count, Positive, Section

NO_ENVIRONMENT = "none"
"""The `env.id` of an offline run that was given none."""
COPIES = Key(aliases=("num_envs", "n_envs"), derived=True)
VARIES = Key(varies=True)
CHANGES_SCORES = Key(changes_scores=True)


def as_word(value: Any) -> Any:
    """Turns a number into text, for a key whose text YAML may have read as a number."""
    return str(value) if isinstance(value, int | float) else value


@dataclass(frozen=True)
class Abilities:
    """What an environment can do. Code outside its own package reads this, and never tests `env.kind`."""

    agents_per_copy: int = 1
    """About how many agents act in one copy. The default sizes of rollouts and batches follow from it."""
    evaluates_apart: bool = True
    """Whether further copies can be started for evaluations. If not, an evaluation borrows the training copies."""
    one_instance: bool = False
    """Whether there is only one. It then serves one actor, and is never opened just to check it."""
    admits_one_actor: bool = False
    """Whether the evolver must hold off a second actor, which would open the same robot or simulator again."""
    admits_one_copy: bool = False
    """Whether that actor may step only one copy. The one instance of a vector environment may hold many."""
    starts_on_demand: bool = True
    """Whether it can start just the episodes that it is asked for. If not, its agents start again by themselves."""
    whole_episodes: bool = False
    """Whether an actor evaluates, and takes up a new lesson, only between training episodes."""
    real_time: bool = False
    """Whether an actor must never wait within an episode."""
    steps_in_process: bool = True
    """Whether its steps run the user's Python, which needs a watchdog to notice a hang."""
    gives_frames: bool = True
    """Whether it can render frames for a video."""
    action_repeat: int = 1
    """How many of its own steps it takes for each action."""
    loads_unity_models: bool = False
    """Whether it can run the file that `covey export --unity` writes."""
    has_named_agents: bool = False
    """Whether its agents can be shared out among policies and teams."""
    is_game: bool = False
    """Whether they always are. A Unity scene is a game only if the config asks for something that needs one."""


class EnvConfig(Section):
    """The keys that every kind of environment has."""

    kind: Annotated[str, Key(fixed_on_resume=True)]
    reward_scale: Annotated[Positive, PER_MEMBER] = 1.0
    """The learner multiplies rewards by this. Reported returns stay unscaled."""
    clip_rewards: Annotated[Positive | None, NEW] = None
    """The learner first clips rewards to within this of zero, as is usual for Atari. Reported returns stay whole."""
    normalize_rewards: Annotated[
        bool,
        Key(("norm_reward",), fixed_on_resume=True, derived=True, after_first_release=True, in_first_release=False),
    ] = True
    """Scale very small or large rewards by a power of ten. Default: on, unless a key in their unit is set."""
    max_steps: Annotated[Count | None, Key(aliases=("max_episode_steps",), varies=True)] = None
    """Truncate episodes after this many of the environment's own steps, in place of its registered limit."""
    step_timeout: Positive = 60
    """Seconds after which a step or reset counts as hung, and its environment is rebuilt."""
