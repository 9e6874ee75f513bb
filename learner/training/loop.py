"""The training loop: follows the evolver's orders, and trains on whatever replay delivers."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from common.config import Config
from common.data.layout import Layout
from common.data.sizes import batch_bytes
from common.data.spec import EnvSpec
from common.errors import CoveyError, RunError
from common.process.lifecycle import Lifecycle
from common.rpc.evolver_client import EvolverClient
from common.v1 import evolver_pb2 as pb
from learner.assembly import UserCode
from learner.data.prefetcher import Delivery, Prefetcher
from learner.data.rows_read import bootstrap_steps
from learner.export.central import CentralInference
from learner.export.graph import ActingStep
from learner.service import LearnerService
from learner.training import checkpoints
from learner.training.checks import why_fixed
from learner.training.demonstrations import BestWeights, held_out_metrics, refreshed_states
from learner.training.member import DivergedError, Member
from learner.training.reports import Reports
from learner.update.compiling.compiler import Compiler
from learner.update.devices import choose_threads
from learner.update.engine import Engine
from learner.update.ranks import Ranks

# Each message from replay holds enough batches to train on for this long, within these limits.
_MESSAGE_SECONDS = 0.04
_MESSAGE_BATCHES = 64
_MESSAGE_BYTES = 4 << 20
# A stop waits only so long for the last checkpoint, so it cuts short a round that has lasted this long.
_LONG_ROUND_SECONDS = 3

log = logging.getLogger(__name__)


class TrainingLoop:
    """Trains the member that the orders name. It has a prefetcher exactly while it is that member's learner."""

    def __init__(
        self,
        life: Lifecycle,
        evolver: EvolverClient,
        service: LearnerService,
        config: Config,
        spec_json: str,
        code: UserCode,
        device: torch.device | Ranks,
        policy: str = "",
    ) -> None:
        """In a game, `config` and `spec_json` are those of the `policy`."""
        self._policy_name = policy
        self._life = life
        self._evolver = evolver
        self._service = service
        self._config = config
        self._needs = config.needs
        self._in_turns = config.deterministic
        self._newest_turn = 0
        self._finished_turn = 0
        self._spec_json = spec_json
        self._spec = EnvSpec.from_json(spec_json)
        self._code = code
        self._device = device
        fitting = _MESSAGE_BYTES // batch_bytes(config, Layout.of(config, self._spec))
        self._most_batches = max(1, min(_MESSAGE_BATCHES, fitting))
        self._uploader = checkpoints.Uploader(life, evolver)
        self._reports = Reports(evolver)
        self._member: Member | None = None
        self._prefetcher: Prefetcher | None = None
        self._compiler: Compiler | None = None
        self._best_weights = BestWeights()
        self._checkpoint_request = 0
        self._published_update: int | None = None
        self._threads = 1
        self._tuning: tuple[dict[str, float], dict[str, float]] = ({}, {})  # the searched and the current values
        evolver.fill_heartbeat = self._fill_heartbeat

    def work(self, rescue_folder: Path | None = None) -> None:
        """Trains until the run ends, the process is stopped or the spec or policy changes. It then saves what it has.

        A last checkpoint that the evolver does not take goes to `rescue_folder`, and is an error.
        """
        followed = None
        while self._keeps_running(rescue_folder):
            with self._surviving_divergence():
                orders = self._evolver.orders
                if orders is not followed and (orders.spec_json, orders.learner.policy) != (
                    self._spec_json,
                    self._policy_name,
                ):
                    return
                if orders is not followed and self._follow(orders):
                    followed = orders
                trained = orders.mode == pb.Orders.MODE_TRAIN and self._train(orders)
                if not trained:
                    self._idle()

    def close(self) -> None:
        """Stops reading, compiling and uploading."""
        self._step_down()
        if self._compiler:
            self._compiler.close()
        self._uploader.close()
        self._service.central = None

    def _keeps_running(self, rescue_folder: Path | None) -> bool:
        """Saves before it says no. It also saves before it raises another thread's failure."""
        try:
            if self._evolver.running():
                return True
        except CoveyError:
            try:
                self._save_last(rescue_folder)
            except RunError as loss:
                log.warning("%s", loss)
            raise
        self._save_last(rescue_folder)
        return False

    def _save_last(self, rescue_folder: Path | None) -> None:
        self._life.note_progress()
        with self._surviving_divergence():
            if self._member and self._prefetcher:
                self._step_down()  # so that the link is free
                self._uploader.upload(self._member.checkpoint(), self._checkpoint_request)
        self._uploader.finish(rescue_folder)

    def _train(self, orders: pb.Orders) -> bool:
        """Updates on one message from replay. Gives False if it cannot yet."""
        member, prefetcher, work = self._member, self._prefetcher, orders.learner
        if member is None or prefetcher is None or self._compiler is None:
            return False
        if not prefetcher.has_batches(orders.turn.number):  # a later turn's hyperparameters have yet to arrive
            return False
        if not self._compiler.poll(self._evolver.counters["training_seconds"]):
            return False
        allowed = max(0, work.update_limit - member.engine.updates) if work.HasField("update_limit") else None
        if allowed == 0 and not self._in_turns:
            self._evolver.beat_now()
            return False

        delivery = prefetcher.take()
        if delivery.batches and allowed != 0:
            self._update(member, prefetcher, delivery, allowed)
        else:
            delivery.acknowledge({}, self._most_batches)
        if delivery.ends_turn:
            self._publish()
            self._finished_turn = delivery.turn
            self._evolver.beat_now()
        return True

    def _update(self, member: Member, prefetcher: Prefetcher, delivery: Delivery, allowed: int | None) -> None:
        engine, counters = member.engine, self._evolver.counters
        updates_before = engine.updates
        started = time.monotonic()
        engine.must_stop = lambda: self._is_stopping() and time.monotonic() > started + _LONG_ROUND_SECONDS
        metrics, replay_updates = engine.update(delivery.batches, allowed)
        metrics |= held_out_metrics(engine.algorithm, delivery.batches)
        if self._config.demonstrations.keep_best and "held_out_loss" in metrics:
            self._keep_best(engine, float(metrics["held_out_loss"]), is_last=engine.updates - updates_before == allowed)
        states = refreshed_states(engine.algorithm, delivery.batches)
        for arrays in (replay_updates, *states):
            member.check_finite(arrays)
        updates = engine.updates - updates_before
        seconds = time.monotonic() - started

        if not self._in_turns and (self._service.wanted or self._needs.on_policy):
            self._publish()
        prefetcher.update = engine.updates
        # How batches are grouped into messages affects the normalisers, so in turns it must not follow the clock.
        wanted = self._most_batches if self._in_turns else math.ceil(_MESSAGE_SECONDS * updates / seconds)
        delivery.acknowledge(replay_updates, min(wanted, self._most_batches), states)
        self._reports.add(metrics, updates)
        counters["training_seconds"] += seconds
        counters["updates"] += updates
        self._reports.review(engine.algorithm, delivery.batches, metrics)

    def _keep_best(self, engine: Engine, loss: float, is_last: bool) -> None:
        self._best_weights.consider(engine, loss)
        if is_last and (sentence := self._best_weights.restore(engine, loss)):
            self._evolver.note(sentence)

    def _is_stopping(self) -> bool:
        """A deterministic run finishes its turn, so that its weights never depend on the clock."""
        return not self._in_turns and (self._life.stopping or self._evolver.orders.mode == pb.Orders.MODE_EXIT)

    def _idle(self) -> None:
        if not self._in_turns:  # then actors play only the policy that ends a turn
            self._publish()
        started = time.monotonic()
        self._life.wait()
        self._evolver.counters["idle_seconds"] += time.monotonic() - started

    def _publish(self) -> None:
        if self._member and self._prefetcher and self._published_update != self._member.engine.updates:
            self._published_update = self._member.engine.updates
            self._service.publish(self._member.policy())

    def _follow(self, orders: pb.Orders) -> bool:
        """Gives False if the orders must be tried again."""
        work, member = orders.learner, self._member
        if member is None or (member.number, member.term) != (work.member, work.epoch):
            self._step_down()
            if orders.HasField("learner") and not self._begin_term(work):
                return False
        if self._member and self._prefetcher:
            self._prefetcher.bootstrap_steps = bootstrap_steps(self._config, {**work.settings, **work.current})
            self._prefetcher.follow(list(work.shards))
            self._retune(self._member, work)
            if orders.turn.number > self._newest_turn:
                self._newest_turn = orders.turn.number
                self._publish()  # in case the last turn was given up before its end
            self._threads = choose_threads(self._member.engine.algorithm, work.actors_nearby, work.learners_nearby)
            if self._threads != torch.get_num_threads():
                torch.set_num_threads(self._threads)
            if work.checkpoint_request > self._checkpoint_request:
                self._checkpoint_request = work.checkpoint_request
                self._uploader.upload(self._member.checkpoint(), self._checkpoint_request)
        return True

    def _retune(self, member: Member, work: pb.LearnerWork) -> None:
        searched, current = dict(work.settings), dict(work.current)
        if (searched, current) == self._tuning:
            return
        for key in current.keys() - self._tuning[1].keys():
            if problem := why_fixed(member.engine.algorithm, key):
                self._evolver.report(f"the change to {key} has no effect, since {problem}")
        self._tuning = (searched, current)
        member.retune(self._config.with_hyperparameters(searched), current)

    def _begin_term(self, work: pb.LearnerWork) -> bool:
        """Gives False if the checkpoint to start from could not be fetched."""
        config = self._config.with_hyperparameters(work.settings)
        start = None
        if work.start.HasField("checkpoint"):
            start = checkpoints.download(self._life, self._evolver, work.start.checkpoint)
            if start is None:
                return False
        member = self._member or self._first_member(config, work.member)
        self._member = None  # so that no heartbeat sees it half changed
        member.number = work.member
        member.begin_term(work.epoch, config, start, work.start.weights_only)
        self._tuning = (dict(work.settings), {})
        self._uploader.saved = member.version  # the term's start needs no saving
        self._reports.clear()
        self._best_weights = BestWeights()
        self._checkpoint_request = 0
        self._published_update = None
        self._member = member
        pinned = member.engine.device.type == "cuda"
        in_step = self._in_turns or self._needs.table == "rounds"
        self._prefetcher = Prefetcher(self._life, self._evolver, work.member, member.version, pinned, in_step)
        self._publish()
        self._evolver.beat_now()
        log.info("training member %d on %s, from update %d", work.member, member.engine.device, member.engine.updates)
        return True

    def _first_member(self, config: Config, number: int) -> Member:
        member = Member(config, self._spec, self._code, self._device, number)
        self._compiler = Compiler(member.engine, self._code, member.python_state)
        if member.python_state:
            self._evolver.report(f"the update cannot be compiled or resumed exactly, since {member.python_state}")
        if config.actor.inference == "central":
            self._service.central = CentralInference(ActingStep(member.engine.algorithm))
        return member

    def _step_down(self) -> None:
        if self._prefetcher:
            self._prefetcher.close()
            self._service.publish(None)
        self._prefetcher = None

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

    def _fill_heartbeat(self, beat: pb.Heartbeat) -> None:
        beat.turn = self._finished_turn  # first, so that the version is at least as new
        member, central = self._member, self._service.central
        if member:
            beat.divergence = member.divergence or ""
            beat.version.CopyFrom(member.version.to_message())
        if member and self._prefetcher:
            self._reports.fill_heartbeat(beat)
            beat.gauges["learning_rate"] = float(member.engine.algorithm.hyperparameters["learning_rate"])
            beat.gauges["threads"] = self._threads
            beat.gauges["compiled"] = member.engine.faster_step is not None
        if central:
            beat.counters.update({"inference_calls": central.calls, "inference_batches": central.batches})
