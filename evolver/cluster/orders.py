"""Tells each process what the run's state means for it."""

from collections import Counter
from typing import TypeAlias

from common.config import Config
from common.v1 import evolver_pb2 as pb
from evolver.cluster.placement import live_shards, noise_ladder, shards_of
from evolver.storage.checkpoints import INITIAL
from evolver.storage.state import Member, Process, Role, RunState

Mode: TypeAlias = "pb.Orders.Mode.ValueType"


class OrderWriter:
    """Made afresh for each round of orders, so that what they share is worked out once."""

    def __init__(
        self, state: RunState, config: Config, modes: dict[Role, Mode], jobs: dict[str | None, pb.EvaluationJob]
    ) -> None:
        self._state, self._config, self._modes, self._jobs = state, config, modes, jobs
        self._shards = {
            member.number: {
                name: pb.Shard(name=name, table=member.table, server=_peer(server))
                for name, server in shards_of(state, member.table).items()
            }
            for member in state.members
        }
        self._noise: dict[str, float] = {}
        actors = state.live("actor")
        for member in state.training_members():
            team = [actor.incarnation for actor in actors if actor.member == member.number]
            top = member.settings.get("actor.noise", config.actor.noise or 0)
            # In eighths of a half-life, so that orders do not change with every step.
            half_life = config.actor.noise_half_life
            decay = 0.5 ** (8 * state.steps_of(member) // half_life / 8) if half_life else 1
            ladder = (decay * rung for rung in noise_ladder(top, config.actor.lowest_noise, len(team)))
            self._noise.update(zip(team, ladder, strict=True))
        self._nearby = Counter((process.machine, process.role) for process in state.processes.values() if process.alive)

    def for_process(self, process: Process) -> pb.Orders:
        orders = pb.Orders(mode=self._modes[process.role], spec_json=self._state.spec_json)
        member = None if process.member is None else self._state.members[process.member]
        if not self._state.spec_json:
            return orders
        if process.role == "actor":
            orders.actor.CopyFrom(self._for_actor(process, member))
        elif process.role == "learner" and member:
            orders.learner.CopyFrom(self._for_learner(process, member))
        elif live_shards(self._state).get(process.shard) is process:
            orders.replay.CopyFrom(self._for_replay(process))
        return orders

    def _for_actor(self, actor: Process, member: Member | None) -> pb.ActorWork:
        work = pb.ActorWork(
            noise=self._noise.get(actor.incarnation, self._config.actor.noise or 0),
            evaluation=self._jobs.get(actor.incarnation),
        )
        if member:
            learner, shard = self._state.learner_of(member), self._shards[member.number].get(actor.writes_to or "")
            work.MergeFrom(pb.ActorWork(member=member.number, learner=_peer(learner) if learner else None, shard=shard))
        return work

    def _for_learner(self, learner: Process, member: Member) -> pb.LearnerWork:
        return pb.LearnerWork(
            member=member.number,
            epoch=member.epoch,
            settings=member.settings,
            start=pb.Start(checkpoint=member.start, weights_only=member.start == INITIAL),
            shards=self._shards[member.number].values(),
            checkpoint_request=member.request if member.request > member.answered else 0,
            update_limit=self._update_limit(member),
            learners_nearby=self._nearby[learner.machine, "learner"],
            actors_nearby=self._nearby[learner.machine, "actor"],
        )

    def _update_limit(self, member: Member) -> int | None:
        """Exact for one member. A population's sum is known only from heartbeats, so it runs a little over."""
        limit = self._config.stop.updates
        return None if limit is None else max(0, limit - self._state.updates + member.updates)

    def _for_replay(self, server: Process) -> pb.ReplayWork:
        state, config, work = self._state, self._config, pb.ReplayWork()
        for table in state.shards.get(server.shard, ()):
            readers = (member for member in state.training_members() if member.table == table)
            work.tables.add(table=table, readers={each.number: each.epoch for each in readers})
        if config.stop.env_steps:
            work.step_limit = sum(server.inserted.values()) + max(0, config.stop.env_steps - state.env_steps)
        return work


def _peer(process: Process) -> pb.Peer:
    return pb.Peer(id=process.id, address=process.address, incarnation=process.incarnation)
