"""Population-based training and the cross-entropy method, one generation at a time.

A member is replaced by writing a new checkpoint for it, so its learner only ever has to restore one.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from common.config import Config
from common.data.codec import Columns
from common.files import write_atomically
from common.runs.checkpoint import Checkpoint
from common.runs.directory import SavedCheckpoint
from evolver.cluster.registry import derived_seed
from evolver.cluster.rotation import has_too_few_actors
from evolver.population import search, selection
from evolver.population.selection import Fitness, Selection
from evolver.storage.checkpoints import CheckpointStore
from evolver.storage.database import Database, Generation
from evolver.storage.state import Cause, Member, RunState

_SEED_PATH = 101  # no role has this number, so no process shares evolution's seeds
_POLICY = "networks/policy."


@dataclass(frozen=True)
class ExploitStep:
    """A decision to restart a member from other members' weights, with new hyperparameters."""

    member: int
    cause: Cause
    hyperparameters: search.Hyperparameters
    """The hyperparameters that the member restarts with."""
    parents: list[SavedCheckpoint]
    """The checkpoints that it inherits from. The first gives what is not drawn. With none, it starts afresh."""
    updates: int
    """The member's own count of updates, which it keeps."""
    seed: int
    retry_at: float = 0
    """When to try again, if it could not be written."""

    def write(self, path: Path, config: Config, origin: Mapping[str, object] | None = None) -> None:
        """Writes the checkpoint that the member restarts from. This touches only files, so any thread can run it.

        `origin` has fields for its description, in place of the parent's. A damaged parent raises DamagedError.
        """
        parents = [Checkpoint.read(parent.path) for parent in self.parents]
        child = parents[0]
        if len(parents) > 1:
            elites = [_weights_to_draw(parent) for parent in parents]
            random = np.random.default_rng(self.seed)
            child = child.with_weights(selection.draw_weights(elites, config.evolution.max_deviation, random))
        child = child.for_member(self.member, config.with_hyperparameters(self.hyperparameters), self.updates)
        child = replace(child, description=child.description.model_copy(update=origin))
        write_atomically(path, child.to_bytes())


def _weights_to_draw(checkpoint: Checkpoint) -> Columns:
    """Gives the policy's weights, or all of them if the algorithm has no network named `policy`.

    As in CEM-RL (Pourchot and Sigaud 2019), the critics are not drawn, since noise would undo what they have learned.
    """
    weights = checkpoint.trained_weights()
    return {key: array for key, array in weights.items() if key.startswith(_POLICY)} or weights


class Evolution:
    """The part of the evolver that ranks the members and decides which to replace or retire."""

    def __init__(self, state: RunState, config: Config, checkpoints: CheckpointStore, database: Database) -> None:
        self.exploit_steps: dict[int, ExploitStep] = {}
        """The exploit steps that are decided but not yet on disk, by member."""
        self._state = state
        self._config = config
        self._checkpoints = checkpoints
        self._database = database

    def draw_hyperparameters(self) -> search.Hyperparameters:
        """Draws a new member's hyperparameters from the search space."""
        return search.draw(self._config, self._state.choice_counts, self._random())

    def start_from_elites(self, member: Member) -> None:
        """Plans for a member that joins late to inherit from the elites, if there are any yet."""
        if parents := self._parents_among(self._state.elites, member):
            self._plan(member, "joined", parents, member.hyperparameters)

    def start_afresh(self, member: Member) -> None:
        """Plans for a member to start again from new weights."""
        self._plan(member, "replaced", [], member.hyperparameters)

    def replace_parent(self, checkpoint: SavedCheckpoint) -> None:
        """Has the steps that would inherit from a lost checkpoint take its member's newest whole one instead."""
        instead = [latest] if (latest := self._checkpoints.latest(checkpoint.member)) else []
        for member, step in list(self.exploit_steps.items()):
            parents = [each for parent in step.parents for each in (instead if parent == checkpoint else [parent])]
            if step.parents and not parents:  # the member trains on; if it has diverged, it is planned for again
                del self.exploit_steps[member]
            else:
                self.exploit_steps[member] = replace(step, parents=parents)

    def advance(self) -> Generation | None:
        """Plans restarts for diverged members, and runs and returns a generation if one is due."""
        evolves = self._config.evolution.method != "none"
        for member in self._state.members:
            can_restart = self._state.learner_of(member) and member.number not in self.exploit_steps
            if member.condition == "diverged" and can_restart and (evolves or member.is_exploiter):
                self._revive(member)
        ranking = self._ranking() if evolves else None
        return self._run_generation(ranking) if ranking and not self.exploit_steps else None

    def _ranking(self) -> list[Fitness] | None:
        """Ranks the members, the best first, or returns None if no generation is due.

        A generation does not wait for members that have diverged, or that lack a learner or actors.
        """
        state = self._state
        options = self._config.evolution
        served = {actor.member for actor in state.live("actor")}
        takes_turns = has_too_few_actors(state)
        members = [
            each for each in state.training_members() if options.share_replay or takes_turns or each.number in served
        ]
        members = [each for each in members if not each.is_exploiter]
        scored = [member for member in members if member.new_scores and self._checkpoints.latest(member.number)]
        complete = all(len(member.new_scores) >= options.scores for member in members)
        overdue = state.seconds - state.generation_started >= options.generation_seconds
        scored = [each for each in scored if sum(other.policy == each.policy for other in scored) > 1]
        if not scored or not (complete or overdue):
            return None
        return sorted((Fitness.of(member.new_scores) for member in scored), key=lambda fitness: -fitness.mean)

    def _run_generation(self, ranking: list[Fitness]) -> Generation:
        state = self._state
        options = self._config.evolution
        random = self._random()
        chosen = self._select(ranking, random)
        state.generation += 1
        state.generation_started = state.seconds
        state.elites = chosen.elites
        elites = [state.members[number].hyperparameters for number in chosen.elites]
        state.choice_counts = search.count_choices(self._config, state.choice_counts, elites)
        for ranked in ranking:
            member = state.members[ranked.member]
            member.outside_elite = 0 if member.number in chosen.elites else member.outside_elite + 1
            if options.method == "cem" and member.outside_elite >= options.retire_after:
                state.retire(member)
            elif parents := chosen.parents.get(member.number):
                inherited = state.members[random.choice(parents)].hyperparameters
                mutated = search.mutate(self._config, inherited, state.choice_counts, random)
                self._plan(member, "replaced", [self._latest(parent) for parent in parents], mutated)
        for member in state.members:
            member.new_scores = []
        fitness = {each.member: each.mean for each in ranking}
        generation = Generation(
            number=state.generation,
            env_steps=state.steps,
            seconds=state.seconds,
            fitness=fitness,
            elites=chosen.elites,
        )
        self._database.add_generation(generation)
        return generation

    def _select(self, ranking: list[Fitness], random: np.random.Generator) -> Selection:
        """Members compete only with those of the same policy."""
        options = self._config.evolution
        by_policy: defaultdict[str, list[Fitness]] = defaultdict(list)
        for fitness in ranking:
            by_policy[self._state.members[fitness.member].policy].append(fitness)
        chosen = Selection([], {})
        for rivals in by_policy.values():
            if options.method == "pbt":
                elites, parents = selection.select_pbt(rivals, options.fraction or 0.25, random)
            else:
                elites, parents = selection.select_cem(rivals, options.fraction or 0.3, options.share_replay)
            chosen.elites.extend(elites)
            chosen.parents.update(parents)
        return chosen

    def _revive(self, member: Member) -> None:
        """Restarts a diverged member from the elites, or else from the best healthy member, or else afresh."""
        scored = sorted(
            (each for each in self._state.members if each.scores), key=lambda each: -each.scores[-1].fitness
        )
        parents = self._parents_among(self._state.elites, member)
        parents = parents or self._parents_among([each.number for each in scored], member)[:1]
        inherited = self._state.members[parents[0].member].hyperparameters if parents else {}
        hyperparameters = search.mutate(self._config, inherited, self._state.choice_counts, self._random())
        self._plan(member, "diverged", parents, hyperparameters)

    def _parents_among(self, numbers: list[int], child: Member) -> list[SavedCheckpoint]:
        """An exploiter has no parents, and is nobody's."""
        kin = [] if child.is_exploiter else self._state.main_members(child.policy)
        healthy = {member.number for member in self._state.training_members() if member in kin}
        parents = [latest for number in numbers if number in healthy and (latest := self._checkpoints.latest(number))]
        return parents if self._config.evolution.method == "cem" else parents[:1]

    def _latest(self, member: int) -> SavedCheckpoint:
        latest = self._checkpoints.latest(member)
        assert latest is not None
        return latest

    def _plan(
        self, member: Member, cause: Cause, parents: list[SavedCheckpoint], hyperparameters: search.Hyperparameters
    ) -> None:
        seed = int(self._random().integers(2**63))
        self.exploit_steps[member.number] = ExploitStep(
            member.number, cause, hyperparameters, parents, member.updates, seed
        )

    def _random(self) -> np.random.Generator:
        self._state.draws += 1
        return np.random.default_rng(derived_seed(self._config.seed, _SEED_PATH, self._state.draws))
