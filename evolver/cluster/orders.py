"""Orders, which tell each process the whole of what it should be doing now."""

from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

from common.config import Config
from common.data.spec import EnvSpec
from common.v1 import evolver_pb2 as pb
from evolver.cluster.placement import live_shards, noise_ladder, shards_of
from evolver.cluster.players import Players
from evolver.cluster.registry import TAKES_INVITATIONS
from evolver.cluster.turns import Turns
from evolver.population.tuning import current_values
from evolver.storage.checkpoints import INITIAL
from evolver.storage.state import Member, Process, Role, RunState

Mode: TypeAlias = "pb.Orders.Mode.ValueType"

_PULLERS = 32  # the most actors of one learner that pull as often as `actor.pull_seconds` allows
_CORRELATION = "actor.noise_correlation"
_RATIO = "replay.samples_per_insert"


class OrderWriter:
    """A writer of orders for the run's state at one moment. It works out once what several orders share."""

    def __init__(
        self,
        state: RunState,
        config_of: Callable[[str], Config],
        modes: dict[Role, Mode],
        jobs: dict[str | None, pb.EvaluationJob],
        players: Players,
        turns: Turns | None = None,
        spaces_snapshots: bool = False,
    ) -> None:
        """`config_of` gives a policy's config, and for no name the run's."""
        self._turns = turns
        self._spaces_snapshots = spaces_snapshots
        self._state = state
        self._config = config_of("")
        self._config_of = config_of
        self._players = players
        self._modes = modes
        self._jobs = jobs
        self._shards = {
            member.number: {
                name: pb.Shard(name=name, table=member.table, server=_peer(server))
                for name, server in shards_of(state, member.table).items()
            }
            for member in state.members
        }
        self._noise = _noise_by_actor(state, config_of)
        self._nearby = Counter((process.machine, process.role) for process in state.processes.values() if process.alive)
        self._team_sizes = Counter(actor.member for actor in state.live("actor"))
        self._shared: dict[tuple[int | None, str | None, float | None], pb.Orders] = {}

    def for_process(self, process: Process) -> pb.Orders:
        """Gives one process's orders. Actors with the same work get the same object, so do not change it."""
        if process.role != "actor" or self._turns or process.incarnation in self._jobs:
            return self._write(process)
        work = (process.member, process.writes_to, self._noise.get(process.incarnation))
        if work not in self._shared:
            self._shared[work] = self._write(process)
        return self._shared[work]

    def _write(self, process: Process) -> pb.Orders:
        """The orders hold no work until the environment's spec is known."""
        orders = pb.Orders(mode=self._modes[process.role], spec_json=self._state.spec_json)
        if process.role != "actor":
            orders.invitations.update(self._state.invitations)
        member = None if process.member is None else self._state.members[process.member]
        if not self._state.spec_json:
            return orders
        if process.role == "actor":
            orders.actor.CopyFrom(self._for_actor(process, member))
        elif process.role == "learner" and member:
            orders.learner.CopyFrom(self._for_learner(process, member))
            orders.spec_json = self._state.spec_json_of(member.policy)
        elif live_shards(self._state).get(process.shard) is process:
            orders.replay.CopyFrom(self._for_replay(process))
        if self._turns:
            self._turns.add_to(orders, process)
        return orders

    def _for_actor(self, actor: Process, member: Member | None) -> pb.ActorWork:
        work = pb.ActorWork(
            noise=self._noise.get(actor.incarnation, self._config.actor.noise or 0),
            evaluation=self._jobs.get(actor.incarnation),
            lesson=self._state.lesson,
        )
        if member:
            learner = self._state.learner_of(member)
            shard = self._shards[member.number].get(actor.writes_to or "")
            work.MergeFrom(pb.ActorWork(member=member.number, learner=_peer(learner) if learner else None, shard=shard))
            work.MergeFrom(pb.ActorWork(policy=member.policy, players=self._players.for_training(member, _peer)))
            if _CORRELATION in member.hyperparameters:
                work.noise_correlation = member.hyperparameters[_CORRELATION]
            # A power of two, so that a whole team's orders seldom change when one actor comes or goes.
            work.pull_slowdown = 1 << (max(0, self._team_sizes[member.number] - 1) // _PULLERS).bit_length()
        return work

    def _for_learner(self, learner: Process, member: Member) -> pb.LearnerWork:
        return pb.LearnerWork(
            member=member.number,
            epoch=member.epoch,
            settings=self._settings(learner, member),
            policy=member.policy,
            current=current_values(self._state, self._config_of(member.policy), member),
            start=pb.Start(checkpoint=member.start, weights_only=member.start == INITIAL),
            shards=self._shards[member.number].values(),
            checkpoint_request=member.request if member.request > member.answered else 0,
            update_limit=self._update_limit(member),
            learners_nearby=self._nearby[learner.machine, "learner"],
            actors_nearby=self._nearby[learner.machine, "actor"],
        )

    def _settings(self, learner: Process, member: Member) -> dict[str, float]:
        """A learner of release 0.1 cannot settle `layer_norm: auto`, and its checkpoints must fit any other."""
        if learner.revision or self._config.network.layer_norm != "auto":
            return member.hyperparameters
        has_layer_norm = EnvSpec.from_json(self._state.spec_json).has_layer_norm(self._config)
        return member.hyperparameters | ({} if has_layer_norm else {"network.layer_norm": False})

    def _update_limit(self, member: Member) -> int | None:
        """Gives the update at which the member's learner must stop.

        It is exact for one member. A population's total is known only from heartbeats, so that runs a little over.
        """
        stop = self._config.stop
        limit = min(filter(None, (stop.updates, self._state.offline and stop.env_steps)), default=None)
        return None if limit is None else max(0, limit - self._state.updates + member.updates)

    def _for_replay(self, server: Process) -> pb.ReplayWork:
        state = self._state
        config = self._config
        work = pb.ReplayWork(spaces_snapshots=self._spaces_snapshots)
        for table in state.shards.get(server.shard, ()):
            readers = [member for member in state.training_members() if member.table == table]
            table_work = work.tables.add(table=table, readers={each.number: each.epoch for each in readers})
            if _RATIO in config.evolution.search:
                table_work.samples_per_insert.update({each.number: each.hyperparameters[_RATIO] for each in readers})
            if game := state.game:
                table_work.policy = game.trained[table % len(game.trained)]
                table_work.spec_json = state.spec_json_of(table_work.policy)
            if self._config_of(table_work.policy).needs.on_policy:
                table_work.actors.extend(self._writers(server.shard, table))
        if config.stop.env_steps and not state.offline:
            work.step_limit = sum(server.inserted.values()) + max(0, config.stop.env_steps - state.env_steps)
        return work

    def _writers(self, shard: str, table: int) -> list[str]:
        members = self._state.members
        return [
            actor.incarnation
            for actor in self._state.live("actor")
            if actor.member is not None and actor.writes_to == shard and members[actor.member].table == table
        ]


def _noise_by_actor(state: RunState, config_of: Callable[[str], Config]) -> dict[str, float]:
    """Gives each member's actors a ladder of exploration noise, which decays with the member's steps."""
    noise = {}
    actors = state.live("actor")
    for member in state.training_members():
        config = config_of(member.policy)
        team = [actor.incarnation for actor in actors if actor.member == member.number]
        values = member.hyperparameters | current_values(state, config, member)
        top = values.get("actor.noise", config.actor.noise or 0)
        decay = 1.0
        if half_life := config.actor.noise_half_life:
            eighths = 8 * state.steps_of(member) // half_life  # whole ones, so that orders seldom change
            decay = 0.5 ** (eighths / 8)
        for actor, rung in zip(team, noise_ladder(top, config.actor.lowest_noise, len(team)), strict=True):
            noise[actor] = decay * rung
    return noise


def _peer(process: Process) -> pb.Peer:
    return pb.Peer(
        id=process.id,
        address=process.address,
        incarnation=process.incarnation,
        certificate=process.certificate,
        takes_invitations=process.revision >= TAKES_INVITATIONS,
    )
