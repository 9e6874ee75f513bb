"""The training loop: follows the evolver's orders, and trains on whatever replay delivers."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from common.config import Config
from common.config.algorithms import RoundsConfig
from common.data.layout import Layout
from common.data.sizes import batch_bytes
from common.data.spec import EnvSpec
from common.process.lifecycle import Lifecycle
from common.process.resources import available_cores
from common.rpc.evolver_client import EvolverClient
from common.v1 import evolver_pb2 as pb
from learner.algorithms.base import Algorithm
from learner.data.batch import Tensors
from learner.data.prefetcher import Prefetcher
from learner.export.central import CentralInference
from learner.export.graph import ActingStep
from learner.service import LearnerService
from learner.training import checkpoints
from learner.training.member import DivergedError, Member
from learner.training.pictures import reconstructions
from learner.update.compiling.compiler import Compiler
from learner.update.ranks import Ranks

_FAREWELL_SECONDS = 5
_LOOK_SECONDS = 15
# Each message from replay holds enough batches to train on for this long, within these limits.
_MESSAGE_SECONDS = 0.04
_MESSAGE_BATCHES = 64
_MESSAGE_BYTES = 4 << 20
# Below this many multiplications in an update, a second thread costs more than it saves.
_WORK_FOR_A_THREAD = 30_000_000

log = logging.getLogger(__name__)


class Learner:
    def __init__(
        self,
        life: Lifecycle,
        evolver: EvolverClient,
        service: LearnerService,
        config: Config,
        spec: EnvSpec,
        network_file: Path | None,
        device: torch.device | Ranks,
    ) -> None:
        self._life, self._evolver, self._service, self._config = life, evolver, service, config
        self._spec, self._network_file, self._device = spec, network_file, device
        self._most_batches = max(
            1, min(_MESSAGE_BATCHES, _MESSAGE_BYTES // batch_bytes(config, Layout.of(config, spec)))
        )
        self._uploader = checkpoints.Uploader(life, evolver)
        self._member: Member | None = None
        self._prefetcher: Prefetcher | None = None
        self._compiler: Compiler | None = None
        self._request = self._published = 0
        self._threads = 1
        self._metrics: Tensors = {}
        self._next_look, self._concern = 0.0, ""
        self._pictures: list[pb.Picture] = []
        evolver.fill_heartbeat = self._fill_heartbeat

    def work(self) -> None:
        followed = None
        while self._evolver.running():
            with self._surviving_divergence():
                if (orders := self._evolver.orders) is not followed and self._follow(orders):
                    followed = orders
                if not (orders.mode == pb.Orders.MODE_TRAIN and self._train(orders.learner)):
                    self._publish()
                    started = time.monotonic()
                    self._life.wait()
                    self._evolver.counters["idle_seconds"] += time.monotonic() - started
        with self._surviving_divergence():
            if self._member and self._prefetcher:
                self._uploader.upload(self._member.checkpoint(), self._request)

    @contextmanager
    def _surviving_divergence(self) -> Iterator[None]:
        """The evolver decides what becomes of such a member."""
        try:
            yield
        except DivergedError as error:
            assert self._member is not None
            log.warning("%s", error)
            self._member.divergence = str(error)
            self._step_down()
            self._evolver.beat_now()

    def close(self) -> None:
        self._step_down()
        if self._compiler:
            self._compiler.close()
        self._uploader.finish(_FAREWELL_SECONDS)

    def _train(self, work: pb.LearnerWork) -> bool:
        member, prefetcher = self._member, self._prefetcher
        if member is None or prefetcher is None or self._compiler is None or not prefetcher.has_batches():
            return False
        if not self._compiler.poll(self._evolver.counters["training_seconds"]):
            return False
        allowed = work.update_limit - member.engine.updates if work.HasField("update_limit") else None
        if allowed is not None and allowed <= 0:
            self._evolver.beat_now()
            return False
        delivery, before, started = prefetcher.take(), member.engine.updates, time.monotonic()
        self._metrics, feedback = member.engine.update(delivery.batches, allowed)
        member.check_finite(feedback)
        updates = member.engine.updates - before
        seconds = time.monotonic() - started
        if self._service.wanted or self._config.on_policy:
            self._publish()
        prefetcher.update = member.engine.updates
        delivery.settle(feedback, min(math.ceil(_MESSAGE_SECONDS * updates / seconds), self._most_batches))
        self._evolver.counters["training_seconds"] += seconds
        self._evolver.counters["updates"] += updates
        if started >= self._next_look:
            self._next_look = started + _LOOK_SECONDS
            self._look_over(member.engine.algorithm, delivery.batches)
            self._evolver.beat_now()  # a short run may be over before the next is due
        return True

    def _look_over(self, algorithm: Algorithm, batches: Tensors) -> None:
        self._pictures = reconstructions(algorithm, batches)
        concern = algorithm.concern({name: float(value) for name, value in self._metrics.items()})
        if concern and concern != self._concern:
            self._concern = concern
            self._evolver.report(concern)

    def _publish(self) -> None:
        if self._member and self._prefetcher and self._published != self._member.engine.updates:
            self._published = self._member.engine.updates
            self._service.publish(self._member.policy())

    def _follow(self, orders: pb.Orders) -> bool:
        """False if it must be tried again."""
        work, member = orders.learner, self._member
        if member is None or (member.number, member.epoch) != (work.member, work.epoch):
            self._step_down()
            if orders.HasField("learner") and not self._take_up(work):
                return False
        if self._member and self._prefetcher:
            self._prefetcher.follow(list(work.shards))
            self._budget_threads(self._member, work)
            if work.checkpoint_request > self._request:
                self._request = work.checkpoint_request
                self._uploader.upload(self._member.checkpoint(), self._request)
        return True

    def _take_up(self, work: pb.LearnerWork) -> bool:
        start, config = None, self._config.with_hyperparameters(work.settings)
        if work.start.HasField("checkpoint") and not (
            start := checkpoints.download(self._evolver, work.start.checkpoint)
        ):
            return False
        if (member := self._member) is None:
            member = Member(config, self._spec, self._network_file, self._device, work.member)
            self._compiler = Compiler(member.engine, self._network_file)
            if config.actor.inference == "central":
                self._service.central = CentralInference(ActingStep(member.engine.algorithm))
        self._member, member.number = None, work.member  # so that no heartbeat sees it half changed
        member.begin_epoch(work.epoch, config, start, work.start.weights_only)
        self._member, self._request, self._published, self._metrics = member, 0, -1, {}
        pinned, in_rounds = member.engine.device.type == "cuda", isinstance(config.algorithm, RoundsConfig)
        self._prefetcher = Prefetcher(self._life, self._evolver, work.member, member.version, pinned, in_rounds)
        self._publish()
        self._evolver.beat_now()
        log.info("training member %d on %s, from update %d", work.member, member.engine.device, member.engine.updates)
        return True

    def _step_down(self) -> None:
        if self._prefetcher:
            self._prefetcher.close()
            self._service.publish(None)
        self._prefetcher = None

    def _budget_threads(self, member: Member, work: pb.LearnerWork) -> None:
        algorithm = member.engine.algorithm
        weights = sum(parameter.numel() for parameter in algorithm.parameters())
        useful = weights * self._config.batch_size * self._config.window.trained // _WORK_FOR_A_THREAD
        if any(leaf.space.is_image for leaf in algorithm.spec.observations.values()):
            useful = 16  # a convolution does far more work than it has weights
        free = (available_cores() - work.actors_nearby) // max(1, work.learners_nearby)
        self._threads = self._config.learner.threads or max(1, min(free, useful))
        if self._threads != torch.get_num_threads():
            torch.set_num_threads(self._threads)

    def _fill_heartbeat(self, beat: pb.Heartbeat) -> None:
        if member := self._member:
            beat.divergence = member.divergence or ""
            beat.version.CopyFrom(member.version.to_message())
        if member and self._prefetcher:
            beat.gauges["learning_rate"] = float(member.engine.algorithm.settings["learning_rate"])
            beat.gauges.update({name: float(value) for name, value in self._metrics.items()})
            beat.gauges.update({"threads": self._threads, "compiled": member.engine.faster_step is not None})
        pictures, self._pictures = self._pictures, []
        beat.pictures.extend(pictures)
        if central := self._service.central:
            beat.counters.update({"inference_calls": central.calls, "inference_batches": central.batches})
