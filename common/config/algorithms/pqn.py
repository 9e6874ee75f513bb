"""The keys of the algorithm that learns Q from rollouts."""

from typing import Annotated, ClassVar, Literal

from common.config.algorithms.base import Dueling, Setup
from common.config.algorithms.rollouts import InEpochsConfig
from common.config.keys import Key
from common.config.values import Fraction, Positive


class PqnConfig(InEpochsConfig):
    """The keys of `pqn`."""

    actions = "discrete"
    default_noise = 0.05
    first_noise = 1.0
    needs_log_probs = False
    extra_columns: ClassVar[dict[str, tuple[int, ...]]] = {"max_q": (), "reward_factor": ()}

    name: Literal["pqn"] = "pqn"
    """Parallelised Q-network: Q(lambda) on rounds of epsilon-greedy rollouts, without replay or a target network."""
    max_gradient_norm: Positive | None = 10
    """Scale down the gradient when its norm is more than this."""
    trace_lambda: Annotated[Fraction, Key(aliases=("q_lambda", "lambda"), scope="pqn")] = 0.65
    """The lambda of the targets. At 0 they are one-step Q-learning's, and at 1 the returns of whole windows."""
    dueling: Dueling = False
    """Learn a state's value and the choices' advantages in separate networks, with the advantages centred."""

    def fill_defaults(self, setup: Setup) -> None:
        """Makes minibatches of 4 windows, which by default are the paper's 128 steps."""
        if not self.minibatch_size:
            self.batch_size = self.batch_size or 4
        super().fill_defaults(setup)
