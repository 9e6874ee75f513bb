"""The data that an algorithm needs, as plain data. Actors, replay servers and the evolver know nothing else of it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from common.data.window import Window

TableKind = Literal["replay", "queue", "rounds"]
Actions = Literal["any", "continuous", "discrete"]


class DataNeeds(BaseModel):
    """How experience must be collected, stored and delivered for one algorithm."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    table: TableKind
    """`replay` keeps steps and samples them. `queue` delivers each step once, as soon as a batch is full.
    `rounds` waits for one rollout of the current policy from each actor, and delivers them together."""
    window: Window
    batch_size: int
    """The windows in each update."""
    actions: Actions = "any"
    """The kind of action space that it can learn."""
    log_probs: bool = False
    """Whether each step is stored with its action's log-probability under the policy that took it."""
    extra_columns: dict[str, tuple[int, ...]] = {}
    """Further float32 outputs of the acting step that are stored with each step, by name, with their shapes."""
    priority_discount: float | None = None
    """If set, actors give each step its first priority: the n-step error of the graph's `value`, at this discount."""
    rollout_steps: int = 0
    """For a queue or rounds: the steps that an actor takes with one version of the policy."""
    max_lag: int = 0
    """For a queue: a rollout that is more than this many updates old is discarded. For rounds: 1 lets actors collect
    the next round while the learner trains, so that each is one version of the policy old."""
    round_seconds: float = 0
    """For rounds: the least time that a round waits for the other actors after its first rollout."""
    central_critic: bool = False
    """Whether each observation is stored with the state of the whole game, which only the critic sees."""
    privileged: tuple[str, ...] = ()
    """The parts of the observation that only the critic sees."""

    @property
    def on_policy(self) -> bool:
        """Whether each step is read once, soon after it was taken."""
        return self.table != "replay"

    @property
    def overlaps(self) -> bool:
        """Whether actors collect the next round while the learner trains on the last."""
        return self.table == "rounds" and self.max_lag > 0
