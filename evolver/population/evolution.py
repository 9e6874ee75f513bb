"""Runs generations. A replacement becomes a checkpoint of the member, so to its learner it is just a restore."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from common.config import Config
from common.files import write_atomically
from common.runs.checkpoint import Checkpoint
from common.runs.directory import SavedCheckpoint
from evolver.cluster.registry import derived_seed
from evolver.population import search, selection
from evolver.population.selection import Fitness
from evolver.storage.checkpoints import CheckpointStore
from evolver.storage.database import Database, Generation
from evolver.storage.state import Cause, Member, RunState

_SEED_PATH = 101


@dataclass(frozen=True)
class ExploitStep:
    member: int
    cause: Cause
    settings: search.Settings
    parents: list[SavedCheckpoint]
    """With none, the member starts from a fresh network."""
    updates: int
    seed: int

    def write(self, path: Path, config: Config) -> None:
        """Write the checkpoint that the member restarts from. This touches only files, so any thread can run it."""
        parents = [Checkpoint.read(parent.path) for parent in self.parents]
        child = parents[0]
        if len(parents) > 1:
            elites = [parent.trained_weights() for parent in parents]
            random = np.random.default_rng(self.seed)
            child = child.with_weights(selection.draw_weights(elites, config.evolution.max_deviation, random))
        child = child.for_member(self.member, config.with_hyperparameters(self.settings), self.updates)
        write_atomically(path, child.to_bytes())


class Evolution:
    def __init__(self, state: RunState, config: Config, checkpoints: CheckpointStore, database: Database) -> None:
        self.exploit_steps: dict[int, ExploitStep] = {}
        """Decided, but not yet on disk. By member."""
        self._state, self._config, self._checkpoints, self._database = state, config, checkpoints, database

    def first_settings(self) -> search.Settings:
        return search.draw(self._config, self._state.choice_counts, self._random())

    def welcome(self, member: Member) -> None:
        """One that joins late starts from the elites, rather than from nothing."""
        if parents := self._parents_among(self._state.elites):
            self._plan(member, "joined", parents, member.settings)

    def advance(self) -> Generation | None:
        if self._config.evolution.method == "none":
            return None
        for member in self._state.members:
            can_restart = self._state.learner_of(member) and member.number not in self.exploit_steps
            if member.condition == "diverged" and can_restart:
                self._revive(member)
        ranking = self._ranking()
        return self._run_generation(ranking) if ranking and not self.exploit_steps else None

    def _ranking(self) -> list[Fitness] | None:
        """None until a generation is due. Members that are dead, diverged or without actors are not waited for."""
        state, settings = self._state, self._config.evolution
        served = {actor.member for actor in state.live("actor")}
        members = [each for each in state.training_members() if settings.share_replay or each.number in served]
        scored = [member for member in members if member.new_scores and self._checkpoints.latest(member.number)]
        complete = all(len(member.new_scores) >= settings.scores for member in members)
        overdue = state.seconds - state.generation_started >= settings.generation_seconds
        if len(scored) < 2 or not (complete or overdue):
            return None
        return sorted((Fitness.of(member.new_scores) for member in scored), key=lambda fitness: -fitness.mean)

    def _run_generation(self, ranking: list[Fitness]) -> Generation:
        state, settings, random = self._state, self._config.evolution, self._random()
        if settings.method == "pbt":
            chosen = selection.select_pbt(ranking, settings.fraction or 0.25, random)
        else:
            chosen = selection.select_cem(ranking, settings.fraction or 0.3)
        state.generation, state.generation_started, state.elites = state.generation + 1, state.seconds, chosen.elites
        elites = [state.members[number].settings for number in chosen.elites]
        state.choice_counts = search.count_choices(self._config, state.choice_counts, elites)
        for member in (state.members[fitness.member] for fitness in ranking):
            member.outside_elite = 0 if member.number in chosen.elites else member.outside_elite + 1
            if settings.method == "cem" and member.outside_elite >= settings.retire_after:
                state.retire(member)
            elif parents := chosen.parents.get(member.number):
                inherited = state.members[random.choice(parents)].settings
                mutated = search.mutate(self._config, inherited, state.choice_counts, random)
                self._plan(member, "replaced", [self._latest(parent) for parent in parents], mutated)
        for member in state.members:
            member.new_scores = []
        fitness = {each.member: each.mean for each in ranking}
        generation = Generation(
            number=state.generation,
            env_steps=state.env_steps,
            seconds=state.seconds,
            fitness=fitness,
            elites=chosen.elites,
        )
        self._database.add_generation(generation)
        return generation

    def _revive(self, member: Member) -> None:
        scored = sorted((each for each in self._state.members if each.scores), key=lambda each: -each.scores[-1].mean)
        parents = self._parents_among(self._state.elites) or self._parents_among([each.number for each in scored])[:1]
        inherited = self._state.members[parents[0].member].settings if parents else {}
        settings = search.mutate(self._config, inherited, self._state.choice_counts, self._random())
        self._plan(member, "diverged", parents, settings)

    def _parents_among(self, numbers: list[int]) -> list[SavedCheckpoint]:
        healthy = {member.number for member in self._state.training_members()}
        parents = [latest for number in numbers if number in healthy and (latest := self._checkpoints.latest(number))]
        return parents if self._config.evolution.method == "cem" else parents[:1]

    def _latest(self, member: int) -> SavedCheckpoint:
        latest = self._checkpoints.latest(member)
        assert latest is not None
        return latest

    def _plan(self, member: Member, cause: Cause, parents: list[SavedCheckpoint], settings: search.Settings) -> None:
        seed = int(self._random().integers(2**63))
        self.exploit_steps[member.number] = ExploitStep(member.number, cause, settings, parents, member.updates, seed)

    def _random(self) -> np.random.Generator:
        self._state.draws += 1
        return np.random.default_rng(derived_seed(self._config.seed, _SEED_PATH, self._state.draws))
