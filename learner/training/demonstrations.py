"""What a learner does with a message's demonstrations besides training on them."""

import math

import torch

from common.data.codec import Columns
from common.data.extra_windows import DEMONSTRATED, HELD_OUT
from learner.algorithms.base import Algorithm
from learner.auxiliaries.demonstrated import Demonstrated
from learner.data.batch import Batch, Tensors
from learner.data.demonstrations import windows_of
from learner.update.engine import Engine

_CLEARLY_WORSE = 1.1


@torch.no_grad()
def held_out_metrics(algorithm: Algorithm, delivered: Tensors) -> Tensors:
    """Gives the cloning loss, and any accuracy, on the message's held-out windows. Without those it gives nothing."""
    if (batch := _as_one_batch(algorithm, HELD_OUT, delivered)) is None:
        return {}
    with algorithm.evaluation_mode():
        shown = Demonstrated(batch, algorithm.features(batch), batch.trained(batch.valid))
        metrics = algorithm.cloning_term(shown).metrics
    return {f"held_out_{name.removeprefix('cloning_')}": value for name, value in metrics.items()}


@torch.no_grad()
def refreshed_states(algorithm: Algorithm, delivered: Tensors) -> list[Columns]:
    """Gives the recurrent state that each window of demonstrations leads to, with its `key`, for replay to store.

    No actor played these steps, so their states begin as zeros. With these, the next window starts from what the memory
    has made of the episode so far.
    """
    window = algorithm.needs.window
    updates = []
    for prefix in (DEMONSTRATED, HELD_OUT) if algorithm.trunk.memory and window.burn_in <= window.trained else ():
        if batch := _as_one_batch(algorithm, prefix, delivered):
            with algorithm.evaluation_mode():
                state = algorithm.features(batch).refreshed_state
            assert state is not None
            updates.append({"key": delivered[f"{prefix}key"].flatten().numpy(), "state": state.float().cpu().numpy()})
    return updates


class BestWeights:
    """Remembers the weights that had the lowest held-out loss, for `demonstrations.keep_best`."""

    def __init__(self) -> None:
        self._loss = math.inf
        self._state: Columns = {}

    def consider(self, engine: Engine, loss: float) -> None:
        """Takes the held-out loss of the engine's weights as they are now."""
        if loss < self._loss:
            self._loss = loss
            self._state = engine.state()

    def restore(self, engine: Engine, last_loss: float) -> str | None:
        """Gives the engine those weights if its own are clearly worse, and then a sentence that says so."""
        if last_loss <= _CLEARLY_WORSE * self._loss:
            return None
        engine.load_weights(self._state)
        return (
            f"the policy goes back to update {int(self._state['updates']):,}, since its held-out loss rose from "
            f"{self._loss:.3g} there to {last_loss:.3g} (demonstrations.keep_best)"
        )


def _as_one_batch(algorithm: Algorithm, prefix: str, delivered: Tensors) -> Batch | None:
    device = algorithm.update_count.device
    columns = {name: column.flatten(0, 1).to(device) for name, column in windows_of(prefix, delivered).items()}
    return Batch(columns, algorithm.needs.window) if columns else None
