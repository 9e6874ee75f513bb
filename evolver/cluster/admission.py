"""Decides whether a process may join this run."""

import json
from functools import lru_cache
from typing import Any, NoReturn

import grpc

from common.config import Config
from common.config.environments import NO_ENVIRONMENT
from common.config.older_workers import refinements_in_use
from common.rpc.handlers import RefusalError
from common.v1 import evolver_pb2 as pb
from evolver.cluster.registry import Registry
from evolver.reporting.metrics import Metrics
from evolver.storage.state import Process, RunState

_FOLLOWS_CHANGES = 2  # the first `config_revision` whose learners take new hyperparameters within a term
_PLAYS_GAMES = 4
_FOLLOWS_MEMBERS = 5  # the first whose workers follow the searched keys that are marked `only_searched`
_FIRST_SPEC_FIELDS = {"observation", "action", "masked"}
_FIRST_SPACE_FIELDS = {"kind", "shape", "dtype", "layout", "low", "high", "sizes", "starts", "keys", "parts"}


class Admission:
    """Registers the processes that the run's config allows for, and tells those that are too old to upgrade."""

    def __init__(self, state: RunState, config: Config, registry: Registry, metrics: Metrics) -> None:
        self._state = state
        self._config = config
        self._registry = registry
        self._metrics = metrics

    def register(self, request: pb.RegisterRequest, now: float) -> Process:
        """Admits a process, or recognises one that has registered before."""
        state = self._state
        if not request.config_revision and (keys := self._config.newer_keys_in_use()):
            self._tell_to_upgrade(keys[0])
        if request.config_revision < _PLAYS_GAMES and self._config.is_game:
            self._refuse(
                "it runs an older Covey, which cannot train the policies of a game; upgrade it to the evolver's"
            )
        if request.config_revision < _FOLLOWS_MEMBERS and (keys := self._newly_searchable_keys()):
            self._refuse(f"it runs an older Covey, which cannot search {keys[0]}; upgrade it to the evolver's")
        if request.role == pb.ROLE_ACTOR and self._config.env.id == NO_ENVIRONMENT:
            self._refuse("the run is offline and has no env.id, so there is nothing to evaluate in")
        if request.incarnation in state.processes:
            return self._registry.register(request, now)
        if request.role == pb.ROLE_ACTOR and self._config.env.abilities.admits_one_actor:
            self._hold_off_a_second_actor()
        process = self._registry.register(request, now)
        self._metrics.event(f"joined from {process.host}", process.id)
        is_new_shard = process.role == "replay" and process.shard not in state.shards
        if is_new_shard and state.env_steps and not self._config.needs.on_policy:
            self._metrics.event(f"{process.id} has no snapshot of the steps that this run has stored so far")
        if process.role == "learner" and process.revision < _FOLLOWS_CHANGES and state.changes:
            advice = f"it runs an older Covey, which ignores the change to {min(state.changes)}; upgrade it"
            self._metrics.event(advice, process.id, "warning")
        if not process.revision and (keys := refinements_in_use(self._config)):
            self._metrics.note(f"workers of release 0.1 do without {', '.join(keys)}; upgrade them to learn sooner")
        return process

    def check_reads_the_spec(self, process: Process | None) -> None:
        """Refuses a learner or replay server that is too old for the run's spec, which may come after it joins."""
        if process and not process.revision and process.role != "actor" and _is_newer(self._state.spec_json):
            self._tell_to_upgrade("this environment's spec")

    def refuse_changes_that_a_learner_would_ignore(self) -> None:
        """Raises RefusalError if a live learner is too old to take new hyperparameters."""
        if outdated := [each.id for each in self._state.live("learner") if each.revision < _FOLLOWS_CHANGES]:
            reason = f"{outdated[0]} runs an older Covey, which would ignore the change; upgrade it"
            raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, reason)

    def _newly_searchable_keys(self) -> list[str]:
        facts = self._config.key_facts()
        return [key for key in self._config.evolution.search if facts[key].only_searched]

    def _tell_to_upgrade(self, what: str) -> NoReturn:
        self._refuse(f"it seems to run release 0.1, which cannot read {what}; upgrade it to the evolver's Covey")

    def _refuse(self, reason: str) -> NoReturn:
        self._metrics.note(f"a worker was refused, since {reason}")
        raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, reason)

    def _hold_off_a_second_actor(self) -> None:
        """It tries again, and is admitted once the first has left or its lease has ended."""
        if holders := self._state.live("actor"):
            reason = f"the run has env.one_instance, and {holders[0].id} holds it"
            self._metrics.note(f"another actor is waiting, since {reason}")
            raise RefusalError(grpc.StatusCode.ALREADY_EXISTS, reason)


@lru_cache(maxsize=1)
def _is_newer(spec_json: str) -> bool:
    """Says whether a spec has a field that release 0.1 does not know."""

    def is_newer(space: dict[str, Any]) -> bool:
        return not space.keys() <= _FIRST_SPACE_FIELDS or any(map(is_newer, space.get("parts", ())))

    spec = json.loads(spec_json or "{}")
    return not spec.keys() <= _FIRST_SPEC_FIELDS or is_newer(spec.get("observation", {}))
