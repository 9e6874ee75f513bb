"""The actor's process: follows its orders, collecting while replay lets it and evaluating when asked."""

from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import grpc

from actor.collection.collector import Collector
from actor.collection.pace import Rollouts, Stream
from actor.collection.policy_source import CentralPolicy, PulledPolicy
from actor.collection.statistics import Statistics
from actor.collection.writer import Writer
from actor.environments import open_environment
from actor.environments.interface import Environment, Launch, StoppedError
from actor.environments.watchdog import watchdog
from actor.evaluation.evaluator import Evaluator, episodes_message
from common.config import Config
from common.config.environments import for_this_machine
from common.data.chunks import Chunks
from common.data.layout import Layout
from common.data.sizes import check_batch_fits, table_capacity
from common.data.spec import EnvSpec
from common.errors import InputError
from common.policy.exported import Version
from common.policy.runtime import LearnerAwayError, import_onnxruntime
from common.process.lifecycle import Lifecycle
from common.rpc.channels import RETRY_SECONDS, is_refusal
from common.rpc.evolver_client import EvolverClient
from common.rpc.options import WorkerOptions
from common.v1 import evolver_pb2 as pb

_BEAT_SECONDS = 1.0
_SEND_BYTES = 8 << 20
_FAREWELL_SECONDS = 2.0
_MOST_OLD_WRITERS = 4


@dataclass(frozen=True)
class ActorOptions:
    """One actor's own command-line options, which take the place of the run's config."""

    copies: int | None = None
    noise: float | None = None
    unity_path: Path | None = None
    editor: bool = False
    player_logs: Path | None = None


def run(life: Lifecycle, options: WorkerOptions, own: ActorOptions) -> None:
    """Joins a run as an actor: opens the environment, declares its spec, and works until told to stop."""
    with (
        EvolverClient(life, options, pb.RegisterRequest(role=pb.ROLE_ACTOR), _BEAT_SECONDS) as evolver,
        suppress(StoppedError),
    ):
        if not evolver.wait_for_welcome():
            return
        config = evolver.config()
        config.env = for_this_machine(config.env, own.unity_path, own.editor)
        if own.noise and config.needs.table == "rounds":
            raise InputError(f"{config.algorithm.name} cannot correct for --noise")
        abilities = config.env.abilities
        limit = None if abilities.evaluates_apart else config.evaluation.max_steps
        if abilities.steps_in_process:
            watchdog.start(config.env.step_timeout)
        launch = Launch(
            evolver.welcome.seed,
            own.player_logs or options.state_dir,
            evolver.welcome.id,
            evolver.running,
            evolver.report,
        )
        with closing(open_environment(config.env, own.copies or config.env.copies, limit, launch)) as environment:
            environment.spec.check_trainable(config)
            check_batch_fits(config, Layout.of(config, environment.spec))
            _declare(life, evolver, environment.spec)
            import_onnxruntime()  # now, while the learner is still starting
            with closing(Actor(life, evolver, config, environment, own.noise)) as actor:
                actor.work()


def _declare(life: Lifecycle, evolver: EvolverClient, spec: EnvSpec) -> None:
    """Tells the evolver the environment's spec, and tries again until it answers."""
    while evolver.running():
        try:
            evolver.stub.DeclareSpec(
                pb.DeclareSpecRequest(incarnation=evolver.incarnation, spec_json=spec.to_json()), timeout=5
            )
        except grpc.RpcError as error:
            if is_refusal(error):
                raise InputError(f"the evolver refused this actor: {error.details()}") from None
            life.wait(RETRY_SECONDS)
        else:
            return


class Actor:
    """Follows the evolver's orders on one thread, taking turns between collecting and evaluating."""

    def __init__(
        self, life: Lifecycle, evolver: EvolverClient, config: Config, environment: Environment, noise: float | None
    ) -> None:
        self._life = life
        self._evolver = evolver
        self._config = config
        self._own_noise = noise
        layout = Layout.of(config, environment.spec)
        self._collector = Collector(environment, config, evolver.welcome.seed)
        borrow = None if config.env.abilities.evaluates_apart else self._lend_environment
        self._evaluator = Evaluator(evolver, config, borrow)
        self._environment = environment
        self._statistics = Statistics()
        self._pace: Stream | Rollouts
        needs = config.needs
        self._on_policy = needs.on_policy
        if needs.on_policy:
            in_rounds = needs.table == "rounds"
            self._pace = Rollouts(self._collector, self._send, max(1, needs.rollout_steps), in_rounds)
        else:
            most_steps = min(table_capacity(config, layout) // 4, _SEND_BYTES // layout.step_bytes)
            self._pace = Stream(self._collector, self._send, config.actor.send_steps, most_steps)
        self._member: int | None = None
        self._version = Version()
        self._writer: Writer | None = None
        self._old_writers: list[Writer] = []
        self._policy: PulledPolicy | CentralPolicy | None = None
        evolver.fill_heartbeat = self._fill_heartbeat

    def work(self) -> None:
        """Runs until the process is told to stop. It sleeps only when it can neither collect nor evaluate."""
        followed = None
        while self._evolver.running():
            if (orders := self._evolver.orders) is not followed:
                followed = orders if self._follow(orders.actor) else None
            evaluated = self._evaluator.advance()
            collected = orders.mode == pb.Orders.MODE_TRAIN and self._collect()
            if not (evaluated or collected):
                self._life.wait()

    def close(self) -> None:
        """Sends the last steps, waits briefly for their acknowledgement, and closes every connection."""
        self._leave_shard()
        self._close_old_writers(_FAREWELL_SECONDS / max(1, len(self._old_writers)))
        self._evaluator.close()
        if self._policy:
            self._policy.close()

    def _collect(self) -> bool:
        """Takes one step, unless there is no policy yet or replay is holding this actor back."""
        if self._writer is None or self._policy is None or self._evaluator.has_borrowed:
            return False
        if (policy := self._pace.next_policy(self._writer, self._policy)) is None:
            return False
        try:
            tick = self._collector.advance(policy)
        except LearnerAwayError:
            return False
        self._version = policy.version
        for problem in tick.problems:
            self._evolver.counters["environment_failures"] += 1
            self._evolver.report(problem)
        if tick.statistics and (left_out := self._statistics.add(tick.statistics)):
            self._evolver.counters["discarded_statistics"] += left_out
        return True

    def _send(self, writer: Writer, chunks: Chunks | None) -> None:
        if chunks:
            writer.send(chunks, self._collector.oldest_version)
            self._evolver.counters["steps"] += chunks.steps

    def _lend_environment(self) -> Environment:
        """Truncates and sends the training episodes, so that an evaluation can use their environment."""
        if self._writer:
            self._send(self._writer, self._collector.cut_off())
        return self._environment

    def _follow(self, work: pb.ActorWork) -> bool:
        """Brings the noise, learner, shard and evaluation in line with orders. Returns False to be tried again."""
        self._collector.agents.noise_scale = work.noise if self._own_noise is None else self._own_noise
        member_changed = self._writer is not None and self._writer.member != work.member
        if not work.HasField("member") or (self._on_policy and member_changed):
            self._leave_shard()
        if work.HasField("learner"):
            self._follow_learner(work.member, work.learner)
        if work.HasField("shard"):
            if self._writer and (self._writer.shard, self._writer.table) != (work.shard.name, work.shard.table):
                self._leave_shard()
            self._writer = self._writer or Writer(self._life, self._evolver, work.shard, work.member)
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
            self._policy = CentralPolicy(self._life, self._evolver, learner)
        else:
            interval = 0 if self._on_policy else self._config.actor.pull_seconds
            self._policy = PulledPolicy(self._life, self._evolver, learner, interval)

    def _leave_shard(self) -> None:
        """Stops writing to the current shard, which gets a while to take the last messages.

        An episode stays on one shard, so those under way are truncated.
        """
        writer = self._writer
        self._writer = None
        if writer is None:
            return
        self._send(writer, self._collector.cut_off())
        if self._evolver.orders.mode != pb.Orders.MODE_EXIT:  # at the run's end, replay lets everything through anyway
            writer.hurry()
        self._close_old_writers(0, keep=_MOST_OLD_WRITERS - 1)
        self._old_writers.append(writer)

    def _close_old_writers(self, patience: float, keep: int = 0) -> None:
        while len(self._old_writers) > keep:
            if unsent := self._old_writers.pop(0).finish(patience):
                self._evolver.counters["discarded_steps"] += unsent
                self._evolver.report(f"discarded {unsent} steps that a replay server did not acknowledge")

    def _fill_heartbeat(self, beat: pb.Heartbeat) -> None:
        outcomes = self._collector.outcomes
        beat.episodes.CopyFrom(episodes_message([outcomes.popleft() for _ in range(len(outcomes))], self._config))
        beat.statistics.extend(self._statistics.take())
        beat.gauges["noise"] = self._collector.agents.noise_scale
        version = self._version  # read once, since the acting thread replaces it
        beat.gauges["policy_epoch"] = version.epoch
        beat.gauges["policy_update"] = version.update
        if result := self._evaluator.result:
            beat.evaluation.CopyFrom(result)
