"""The actor's process: follows its orders, collecting while replay lets it and evaluating when asked."""

from contextlib import closing

import grpc

from actor.collector import Collector
from actor.environments import open_environment
from actor.environments.interface import Environment
from actor.environments.watchdog import watchdog
from actor.evaluator import Evaluator, episodes_message
from actor.pace import Pace
from actor.policy_source import CentralPolicy, LearnerAwayError, PulledPolicy
from actor.writer import Writer
from common import rpc
from common.budget import check_batch_fits, table_capacity
from common.config import Config
from common.errors import InputError
from common.layout import Layout
from common.lifecycle import Lifecycle
from common.link import Link
from common.options import WorkerOptions
from common.policy import Version, import_onnxruntime
from common.spec import EnvSpec
from common.v1 import evolver_pb2 as pb

_BEAT_SECONDS = 1.0
_SEND_BYTES = 8 << 20
_FAREWELL_SECONDS = 2.0
_MOST_OLD_WRITERS = 4


def run(life: Lifecycle, options: WorkerOptions, copies: int | None = None, noise: float | None = None) -> None:
    with Link(life, options, pb.RegisterRequest(role=pb.ROLE_ACTOR), _BEAT_SECONDS) as link:
        if not link.wait_for_welcome():
            return
        config = link.config()
        watchdog.start(config.env.step_timeout)
        with closing(open_environment(config.env, copies or config.env.copies)) as environment:
            environment.spec.check_trainable(config)
            check_batch_fits(config, Layout.of(config, environment.spec))
            _declare(life, link, environment.spec)
            import_onnxruntime()  # now, while the learner is still starting
            with closing(Actor(life, link, config, environment, noise)) as actor:
                actor.work()


def _declare(life: Lifecycle, link: Link, spec: EnvSpec) -> None:
    while link.running():
        try:
            link.evolver.DeclareSpec(
                pb.DeclareSpecRequest(incarnation=link.incarnation, spec_json=spec.to_json()), timeout=5
            )
        except grpc.RpcError as error:
            if rpc.is_refusal(error):
                raise InputError(f"the evolver refused this actor: {error.details()}") from None
            life.wait(rpc.RETRY_SECONDS)
        else:
            return


class Actor:
    def __init__(
        self, life: Lifecycle, link: Link, config: Config, environment: Environment, noise: float | None
    ) -> None:
        self._life, self._link, self._config, self._own_noise = life, link, config, noise
        layout = Layout.of(config, environment.spec)
        self._collector = Collector(environment, config, link.welcome.seed)
        self._evaluator = Evaluator(link, config)
        most_steps = min(table_capacity(config, layout) // 4, _SEND_BYTES // layout.step_bytes)
        self._pace = Pace(config.actor.send_steps, most_steps)
        self._member: int | None = None
        self._version = Version()
        self._writer: Writer | None = None
        self._old_writers: list[Writer] = []
        self._policy: PulledPolicy | CentralPolicy | None = None
        link.fill_heartbeat = self._fill_heartbeat

    def work(self) -> None:
        followed = None
        while self._link.running():
            if (orders := self._link.orders) is not followed:
                followed = orders if self._follow(orders.actor) else None
            evaluated = self._evaluator.advance()
            collected = orders.mode == pb.Orders.MODE_TRAIN and self._collect()
            if not (evaluated or collected):
                self._life.wait()

    def close(self) -> None:
        self._leave_shard()
        self._close_old_writers(_FAREWELL_SECONDS / max(1, len(self._old_writers)))
        self._evaluator.close()
        if self._policy:
            self._policy.close()

    def _collect(self) -> bool:
        """Takes one step, unless there is no policy yet or replay is holding this actor back."""
        if self._writer is None or self._policy is None:
            return False
        chunker = self._collector.chunker
        if self._pace.is_due(chunker.steps):
            if self._writer.has_room():
                self._pace.note_sent()
                if chunks := chunker.take():
                    self._writer.send(chunks)
                    self._link.counters["steps"] += chunks.steps
            elif chunker.steps >= self._pace.steps:
                self._pace.note_held_back()
                return False
        if (policy := self._policy.current()) is None:
            return False
        try:
            tick = self._collector.advance(policy)
        except LearnerAwayError:
            return False
        self._version = policy.version
        for problem in tick.problems:
            self._link.counters["environment_failures"] += 1
            self._link.report(problem)
        return True

    def _follow(self, work: pb.ActorWork) -> bool:
        """False if it must be tried again."""
        self._collector.agents.noise_scale = work.noise if self._own_noise is None else self._own_noise
        if not work.HasField("member"):
            self._leave_shard()
        if work.HasField("learner"):
            self._follow_learner(work.member, work.learner)
        if work.HasField("shard"):
            if self._writer and (self._writer.shard, self._writer.table) != (work.shard.name, work.shard.table):
                self._leave_shard()
            self._writer = self._writer or Writer(self._life, self._link, work.shard)
            self._writer.follow(work.shard.server)
        return self._evaluator.follow(work.evaluation)

    def _follow_learner(self, member: int, learner: pb.Peer) -> None:
        if self._policy and member == self._member:
            self._policy.follow(learner)
            return
        if self._policy:
            self._policy.close()
        self._member = member
        if self._config.actor.inference == "central":
            self._policy = CentralPolicy(self._life, self._link, learner)
        else:
            self._policy = PulledPolicy(self._life, self._link, learner, self._config.actor.pull_seconds)

    def _leave_shard(self) -> None:
        """An episode stays on one shard, so those under way end here. The old shard gets a while to take them."""
        writer, self._writer = self._writer, None
        if writer is None:
            return
        if chunks := self._collector.cut_off():
            writer.send(chunks)
            self._link.counters["steps"] += chunks.steps
        if self._link.orders.mode != pb.Orders.MODE_EXIT:  # at the run's end, replay lets everything through anyway
            writer.hurry()
        self._close_old_writers(0, keep=_MOST_OLD_WRITERS - 1)
        self._old_writers.append(writer)

    def _close_old_writers(self, patience: float, keep: int = 0) -> None:
        while len(self._old_writers) > keep:
            if unsent := self._old_writers.pop(0).finish(patience):
                self._link.counters["discarded_steps"] += unsent
                self._link.report(f"discarded {unsent} steps that a replay server did not acknowledge")

    def _fill_heartbeat(self, beat: pb.Heartbeat) -> None:
        outcomes = self._collector.outcomes
        beat.episodes.CopyFrom(episodes_message([outcomes.popleft() for _ in range(len(outcomes))]))
        beat.gauges["noise"] = self._collector.agents.noise_scale
        beat.gauges["policy_epoch"], beat.gauges["policy_update"] = self._version
        if result := self._evaluator.result:
            beat.evaluation.CopyFrom(result)
