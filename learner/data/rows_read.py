"""Which observations of a window an update reads, so that replay need not send the others."""

from collections.abc import Mapping

from common.config import Config


def bootstrap_steps(config: Config, hyperparameters: Mapping[str, float]) -> int:
    """Gives how many steps after a window's start its first target bootstraps, or 0 if any observation may be read.

    `hyperparameters` are the member's own values of searched, scheduled and changed keys. Nothing is assumed of an
    algorithm of the user's own. A deterministic run cannot ask again for batches when `n_step` falls, so it gets all.
    """
    algorithm = config.algorithm
    reads_more = algorithm.reads_whole_lookahead or algorithm.file or config.network.state_size or config.auxiliaries()
    if reads_more or config.needs.on_policy or config.deterministic:
        return 0
    return int(hyperparameters.get("algorithm.n_step", config.value_of("algorithm.n_step") or 0))
