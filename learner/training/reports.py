"""What a learner tells the evolver about its training: mean metrics, pictures and warnings."""

import threading
import time

from torch import nn

from common.rpc.evolver_client import EvolverClient
from common.v1 import evolver_pb2 as pb
from learner.algorithms.base import Algorithm
from learner.data.batch import Tensors
from learner.training.pictures import reconstructions

_REVIEW_SECONDS = 15


class Reports:
    """The training loop adds to it, and the thread that sends heartbeats takes from it."""

    def __init__(self, evolver: EvolverClient) -> None:
        self._evolver = evolver
        self._lock = threading.Lock()
        self._sums: Tensors = {}
        self._updates = 0
        self._means: dict[str, float] = {}
        self._pictures: list[pb.Picture] = []
        self._next_review = 0.0
        self._warning = ""
        self._reward_factor = 1.0

    def add(self, metrics: Tensors, updates: int) -> None:
        """Adds the mean metrics of some more updates."""
        with self._lock:
            self._sums = {name: self._sums.get(name, 0) + updates * mean for name, mean in metrics.items()}
            self._updates += updates

    def clear(self) -> None:
        """Forgets the metrics so far, which were of other weights."""
        with self._lock:
            self._sums = {}
            self._means = {}
            self._updates = 0

    def review(self, algorithm: Algorithm, batches: Tensors, metrics: Tensors) -> None:
        """Every few seconds, draws the pictures and lets the algorithm warn of what its metrics show.

        A change in the rewards' factor is told at once.
        """
        if algorithm.reward_scaler and (factor := float(algorithm.reward_scaler.factor)) != self._reward_factor:
            self._reward_factor = factor
            self._evolver.note(
                f"the learner multiplies rewards by {factor:.0e}, to suit their size (env.normalize_rewards); "
                "returns are shown as they are"
            )
        if time.monotonic() < self._next_review:
            return
        self._next_review = time.monotonic() + _REVIEW_SECONDS
        self._pictures = reconstructions(algorithm, batches)
        warning = algorithm.warning({name: float(value) for name, value in metrics.items()}) or _of_dropout(algorithm)
        if warning and warning != self._warning:
            self._warning = warning
            self._evolver.report(warning)
        self._evolver.beat_now()  # a short run may be over before the next heartbeat is due

    def fill_heartbeat(self, beat: pb.Heartbeat) -> None:
        """Adds each metric's mean since the last heartbeat, or the last mean again if there was no update since."""
        with self._lock:
            sums, self._sums = self._sums, {}
            updates, self._updates = self._updates, 0
        if updates:
            self._means = {name: float(total) / updates for name, total in sums.items()}
        beat.gauges.update(self._means)
        if self._reward_factor != 1:
            beat.gauges["reward_factor"] = self._reward_factor
        pictures, self._pictures = self._pictures, []
        beat.pictures.extend(pictures)


def _of_dropout(algorithm: Algorithm) -> str | None:
    layers = (each for each in algorithm.mode_dependent if isinstance(each, nn.modules.dropout._DropoutNd))
    if algorithm.needs.on_policy and any(layer.p and not layer.training for layer in layers):
        return f"dropout stays off, since {algorithm.config.algorithm.name} must train the very policy that actors run"
    return None
