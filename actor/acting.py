"""The actor's main loop: follows its orders, collecting while replay lets it and evaluating when asked."""

from typing import TYPE_CHECKING

from actor.collection.collector import Collector
from actor.collection.crowding import Crowding
from actor.collection.pace import InTurns, RealTime, Rollouts, Stream, rollout_threshold
from actor.collection.pieces import rollout_pieces, split
from actor.collection.pipeline import PipelinedCollector
from actor.collection.policy_source import CentralPolicy, PulledPolicy
from actor.collection.pull_pace import PullPace
from actor.collection.statistics import Statistics
from actor.collection.writer import Writer
from actor.declaring import Declaration
from actor.environments.interface import Environment, Tick
from actor.evaluation.evaluator import Evaluator, episodes_message
from common.config import Config
from common.data.chunks import Chunks
from common.data.layout import Layout
from common.data.sizes import table_capacity
from common.policy.exported import Version
from common.policy.runtime import LearnerAwayError, PolicyLoader
from common.policy.sessions import Hardware
from common.process.lifecycle import Lifecycle
from common.rpc.evolver_client import EvolverClient
from common.v1 import evolver_pb2 as pb

if TYPE_CHECKING:
    from actor.environments.gymnasium.goals import Goals

_SEND_BYTES = 8 << 20
_MOST_OLD_WRITERS = 4


class Actor:
    """Follows the evolver's orders on one thread, taking turns between collecting and evaluating."""

    def __init__(
        self,
        life: Lifecycle,
        evolver: EvolverClient,
        config: Config,
        environments: list[Environment],
        copies: int,
        noise: float | None,
        hardware: Hardware,
        seed: int | None = None,
        goals: "Goals | None" = None,
    ) -> None:
        """`environments` are the two halves of the training copies, or one that has them all."""
        environment = environments[0]
        seed = evolver.welcome.seed if seed is None else seed
        self._life = life
        self._evolver = evolver
        self._config = config
        self._own_noise = noise
        self._layout = Layout.of(config, environment.spec)
        self._window = config.needs.window
        self._collector: Collector
        if len(environments) > 1:
            self._collector = PipelinedCollector(environments, config, seed)
        else:
            self._collector = Collector(environment, config, seed, copies, goals)
        self._collector.begin_lesson(0)
        self._environment = environment
        self._evaluator = self._make_evaluator(hardware)
        self._loader = PolicyLoader(hardware)
        self._statistics = Statistics()
        self._on_policy = config.needs.on_policy
        # In turns, an evaluation cannot wait for an episode's end, since the episode waits for the evaluation.
        self._whole_episodes = config.env.abilities.whole_episodes and not config.deterministic
        self._most_steps = table_capacity(config, self._layout) // 4  # in one message
        if not self._on_policy:
            self._most_steps = min(self._most_steps, _SEND_BYTES // self._layout.step_bytes)
        self._pace = self._choose_pace(copies // len(environments))
        self._member: int | None = None
        self._version = Version()
        self._writer: Writer | None = None
        self._old_writers: list[Writer] = []
        self._policy: PulledPolicy | CentralPolicy | None = None
        self._pull_pace = PullPace(config)
        self._crowding = None if config.env.abilities.real_time else Crowding()
        self._is_flushing = False
        evolver.fill_heartbeat = self._fill_heartbeat

    def work(self, declaration: Declaration) -> None:
        """Runs until the process is told to stop. It sleeps only when it can neither collect nor evaluate."""
        followed = None
        while self._evolver.running():
            if (orders := self._evolver.orders) is not followed:
                if self._is_for_another(orders.actor):
                    return
                if self._whole_episodes and orders.mode != pb.Orders.MODE_TRAIN:
                    self._cut_off()  # the episode would not go on, so no evaluation may wait for its end
                if isinstance(self._pace, InTurns):
                    self._pace.turn = orders.turn
                followed = orders if self._follow(orders.actor) and declaration.renew() else None
            evaluated = self._evaluator.advance()
            collected = orders.mode == pb.Orders.MODE_TRAIN and self._collect()
            if not (evaluated or collected):
                self._life.wait()

    def close(self) -> None:
        """Sends the last steps, waits while they are being acknowledged, and closes every connection."""
        if self._policy:
            self._policy.close()  # first, so that the link is free
        was_writing = self._writer is not None
        self._leave_shard()
        self._is_flushing = True
        # The writers that were left earlier have had time already, and go on meanwhile.
        for writer in self._old_writers[-1:] if was_writing else self._old_writers:
            writer.flush()
        self._close_old_writers()
        self._is_flushing = False
        self._evaluator.close()

    def _make_evaluator(self, hardware: Hardware) -> Evaluator:
        borrow = None if self._config.env.abilities.evaluates_apart else self._lend_environment
        return Evaluator(self._life, self._evolver, self._config, self._environment.spec, borrow, hardware)

    def _is_for_another(self, work: pb.ActorWork) -> bool:
        """Says whether these orders need an actor that is set up differently, as for another policy of a game."""
        return False

    def _choose_pace(self, copies_in_a_tick: int) -> Stream | Rollouts | InTurns | RealTime:
        config = self._config
        needs = config.needs
        most_steps = self._most_steps
        pace: Stream | Rollouts
        if config.deterministic:
            steps = needs.rollout_steps if needs.on_policy else min(config.actor.send_steps, most_steps)
            return InTurns(self._collector, self._send, max(1, steps), needs.on_policy, self._evolver.beat_now)
        if needs.on_policy:
            in_rounds = needs.table == "rounds"
            steps = rollout_threshold(needs.rollout_steps, copies_in_a_tick)
            pace = Rollouts(self._collector, self._send, steps, in_rounds, most_steps, needs.overlaps)
        else:
            pace = Stream(self._collector, self._send, config.actor.send_steps, most_steps)
        return RealTime(pace, self._collector, self._give_up_episode) if config.env.abilities.real_time else pace

    def _collect(self) -> bool:
        """Takes one step, unless there is no policy yet or replay is holding this actor back."""
        if self._writer is None or self._policy is None or self._evaluator.holds_up_training:
            return False
        if (policy := self._pace.next_policy(self._writer, self._policy)) is None:
            return False
        try:
            tick = self._collector.advance(policy)
        except LearnerAwayError:
            return False
        self._version = policy.version
        if tick.outcomes or tick.problems or tick.statistics or tick.notes or tick.doubts:
            self._pass_on(tick)
        return True

    def _pass_on(self, tick: Tick) -> None:
        """Hands what a tick says of the environment to the next heartbeat."""
        counters = self._evolver.counters
        for note in tick.notes:
            self._evolver.note(note)
        for doubt in tick.doubts:
            self._evolver.report(doubt)
        for problem in tick.problems:
            counters["environment_failures"] += 1
            self._evolver.report(problem)
        if left_out := self._statistics.add(tick.all_statistics()):
            if not counters["discarded_statistics"]:
                self._evolver.report(self._statistics.first_left_out)
            counters["discarded_statistics"] += left_out

    def _send(self, writer: Writer, chunks: Chunks | None) -> None:
        if chunks:
            place = self._pace.place() if isinstance(self._pace, InTurns) else None
            pieces = rollout_pieces(chunks, self._layout, self._window) if self._on_policy else [chunks]
            if self._config.replay.hindsight:  # many episodes may end at once
                pieces = list(split(chunks, self._layout, 1, max(1, self._most_steps)))
            for piece in pieces:
                is_last = piece is pieces[-1]
                own_place = place and place._replace(ends_turn=place.ends_turn and is_last)
                writer.send(piece, self._collector.oldest_version, own_place, more=self._on_policy and not is_last)
            self._evolver.counters["steps"] += chunks.steps

    def _cut_off(self) -> None:
        """Truncates and sends the training episodes. The next step resets the environment."""
        if self._writer:
            self._send(self._writer, self._collector.cut_off())

    def _lend_environment(self) -> Environment:
        self._cut_off()
        return self._environment

    def _give_up_episode(self) -> None:
        self._cut_off()
        self._evolver.report("a real-time episode was truncated, since it had more steps than could wait for replay")

    def _follow(self, work: pb.ActorWork) -> bool:
        """Brings the noise, peers, lesson and evaluation in line with orders. Returns False to be tried again."""
        self._collector.agents.noise_scale = work.noise if self._own_noise is None else self._own_noise
        if work.HasField("noise_correlation"):
            self._collector.agents.noise_correlation = work.noise_correlation
        self._pull_pace.slowdown = work.pull_slowdown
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
        may_interrupt = not (self._whole_episodes and self._collector.in_episode)
        if work.lesson != self._collector.lesson and may_interrupt:
            self._cut_off()
            self._collector.begin_lesson(work.lesson)
        return self._evaluator.follow(work.evaluation, may_interrupt) and work.lesson == self._collector.lesson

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
            self._policy = PulledPolicy(self._life, self._evolver, learner, self._pull_pace, self._loader)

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
        self._close_old_writers(keep=_MOST_OLD_WRITERS - 1)
        self._old_writers.append(writer)

    def _close_old_writers(self, keep: int = 0) -> None:
        while len(self._old_writers) > keep:
            if unsent := self._old_writers.pop(0).finish():
                self._evolver.counters["discarded_steps"] += unsent
                self._evolver.report(f"discarded {unsent} steps that a replay server did not acknowledge")

    def _fill_heartbeat(self, beat: pb.Heartbeat) -> None:
        if isinstance(self._pace, InTurns):
            beat.turn = self._pace.finished  # first, so that all of that turn's episodes go with it
        ended = self._collector.take_outcomes()
        beat.episodes.CopyFrom(episodes_message([outcome for _, outcome in ended], self._config))
        if self._config.curriculum:
            beat.episodes.lessons.extend(lesson for lesson, _ in ended)
        if self._crowding:
            self._crowding.review()
        beat.gauges.update(self._evaluator.progress())
        beat.gauges["unsent_steps"] = self._collector.unsent_steps
        if self._is_flushing:
            beat.gauges["flushing"] = 1
        if isinstance(policy := self._policy, PulledPolicy):
            beat.gauges["pull_seconds"] = policy.pull_seconds
        beat.statistics.extend(self._statistics.take())
        beat.gauges["noise"] = self._collector.agents.noise_scale
        beat.gauges["noise_correlation"] = self._collector.agents.noise_correlation
        version = self._version  # read once, since the acting thread replaces it
        beat.gauges["policy_epoch"] = version.epoch
        beat.gauges["policy_update"] = version.update
        if result := self._evaluator.result:
            beat.evaluation.CopyFrom(result)
