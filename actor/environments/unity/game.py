"""A Unity scene as a game, in which each behaviour of each team may have a policy of its own."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from actor.environments.game_interface import Report, Step
from actor.environments.interface import Launch
from actor.environments.unity.behaviors import Behavior, BehaviorSpec, check_sensors, new_behaviors, split_agents
from actor.environments.unity.connection import Connection
from actor.environments.unity.episodes import ABSENT_TICKS
from actor.environments.unity.scene import LONGEST_SURVEY, SURVEY_TICKS
from common.config import Config
from common.config.environments import AnyEnvironment, UnityConfig
from common.data.chunks import RUNNING, TERMINATED, TRUNCATED
from common.data.codec import Array, Columns
from common.data.game import GameSpec, describe_game, matches
from common.data.spaces import Space
from common.data.spec import STATE, EnvSpec
from common.errors import InputError

_TEAMMATES = f"observation/{STATE}"


class UnityGame:
    """What all players of one scene share: the game's spec. The first player is started to find it out."""

    def __init__(self, config: Config, env: UnityConfig, central: bool, launch: Launch) -> None:
        """With `central`, the policies that have a central critic also get their teammates' observations."""
        self.notes: list[str] = []
        self.env = env
        self.wanted = {name: policy.agents for name, policy in config.policies.items()}
        self.has_two_teams = config.self_play.enabled
        self._launch = launch
        self._seeds = np.random.default_rng(launch.seed)
        self._numbers = count()
        self._first: UnitySimulator | None = self._start()
        try:
            self.spec = self._describe(config, self._first.behaviors, central)
        except BaseException:
            self._first.close()
            raise

    def open(self) -> "UnitySimulator":
        """Gives another player."""
        simulator = self._first or self._start()
        self._first = None
        return simulator

    def _start(self) -> "UnitySimulator":
        launch = self._launch
        log = launch.logs and launch.logs / f"{launch.name}-player-{next(self._numbers) % self.env.copies}.log"
        return UnitySimulator(self, Connection(self.env, launch, int(self._seeds.integers(2**31)), log))

    def _describe(self, config: Config, behaviors: Mapping[str, Behavior], central: bool) -> GameSpec:
        specs = {name: behaviors[name].describe() for name in sorted(behaviors)}
        game = describe_game(config, specs, by_name=True)
        states = {}
        for name in game.with_central_critics(config) if central else ():
            size = sum(leaf.space.size for leaf in game.policies[name].spec.observations.values() if _is_vector(leaf))
            states[name] = Space(kind="box", shape=(size + 1,))
            self.notes.append(f"the central critic of {name} sees the mean of its teammates' vector observations")
        return game.with_states(states)


class UnitySimulator:
    """One Unity player. A behaviour that appears only after the start stands still."""

    env = None

    def __init__(self, game: UnityGame, connection: Connection) -> None:
        self.behaviors: dict[str, Behavior] = {}
        self._game = game
        self._connection = connection
        self._waiting: dict[str, list[Any]] = {}
        self._lengths: Counter[Hashable] = Counter()
        self._heard: dict[Hashable, int] = {}  # when each agent in play was last heard of
        self._vectors: defaultdict[Hashable, dict[Hashable, Array]] = defaultdict(dict)  # by group, and then by agent
        self._clock = 0
        self._step_limit: int | None = None
        self._checked: set[str] = set()
        try:
            self._survey()
            self._doubts = check_sensors(list(self.behaviors.values()), game.env)
        except BaseException:
            self.close()
            raise

    def begin(self, seed: int, config: AnyEnvironment, step_limit: int | None) -> Step:
        """Resets the scene. A player takes a seed only as it starts."""
        assert isinstance(config, UnityConfig)
        self._step_limit = step_limit
        self._lengths.clear()
        self._heard.clear()
        self._vectors.clear()
        self._connection.set_parameters(config.parameters)
        return self._report(self._connection.reset())

    def set_parameters(self, config: AnyEnvironment) -> None:
        """Sends the scene new parameters, which each agent reads as its next episode begins."""
        assert isinstance(config, UnityConfig)
        self._connection.set_parameters(config.parameters)

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        """Sends the actions, and runs the scene until some agent decides or ends."""
        encoded = {}
        for name, agents in self._waiting.items():
            behavior = self.behaviors[name]
            chosen = behavior.idle(agents)
            for row, agent in enumerate(agents):
                if (action := actions.get((name, agent.id))) is not None:
                    parts = action if isinstance(action, tuple) else (action, action)
                    chosen["continuous"][row] = parts[0] if behavior.continuous else ()
                    chosen["discrete"][row] = parts[1] if behavior.branches else ()
            encoded[name] = behavior.encode(chosen, len(agents))
        return self._report(self._connection.step(encoded))

    def close(self) -> None:
        """Ends the player, or disconnects from the editor."""
        self._connection.close()

    def _survey(self) -> None:
        """Plays idly until the behaviours that the config names have shown themselves, and for a while in any case."""
        game = self._game
        self._connection.set_parameters(game.env.parameters)
        output = self._connection.reset()
        for tick in range(LONGEST_SURVEY):
            self._add_behaviors(output)
            names = self.behaviors
            is_whole = all(any(matches(name, *policy) for name in names) for policy in game.wanted.items())
            if is_whole and len(names) > game.has_two_teams and tick >= SURVEY_TICKS:
                break
            waiting = {name: split_agents(output, name)[1] for name in names}
            output = self._connection.step({name: names[name].idle_messages(each) for name, each in waiting.items()})
        self._connection.take_statistics()
        if not self.behaviors:
            raise InputError("no agent in the scene asks for a decision; give one a Decision Requester")

    def _add_behaviors(self, output: Any) -> None:
        found: dict[str, BehaviorSpec] = new_behaviors(output, self._connection.package)
        self.behaviors |= {name: Behavior(spec, self._game.env) for name, spec in found.items()}

    def _report(self, output: Any) -> Step:
        self._clock += 1
        self._add_behaviors(output)
        reports: list[Report] = []
        for name, behavior in self.behaviors.items():
            ended, self._waiting[name] = split_agents(output, name)
            if spec := self._spec_of(behavior):
                agents = [*ended, *self._waiting[name]]
                observed = behavior.observe(agents)
                own = [
                    self._read(name, agent, {key: it[row] for key, it in observed.items()})
                    for row, agent in enumerate(agents)
                ]
                if spec.state:
                    self._add_teammates(spec, own[: len(ended)])
                    self._add_teammates(spec, own[len(ended) :])
                reports += [each for report in own for each in self._within_limit(report)]
        gone = [key for key, heard in self._heard.items() if self._clock - heard > ABSENT_TICKS]
        for key in gone:
            self._forget(key)
        doubts = self._doubts
        self._doubts = []
        reports.sort(key=lambda report: not report.ending)
        return Step(reports, False, gone, self._connection.take_statistics(), doubts)

    def _spec_of(self, behavior: Behavior) -> EnvSpec | None:
        game = self._game.spec
        name = behavior.name
        spec = game.policies[game.policy_of[name]].spec if name in game.policy_of else None
        if name not in self._checked:
            self._checked.add(name)
            if spec:
                spec.changed(state=None).require_same(behavior.describe(), f"{name} has changed since it first started")
            else:
                self._doubts.append(f"the behaviour {name} appeared late, so it stands still; name it in policies")
        return spec

    def _read(self, name: str, agent: Any, observed: Columns) -> Report:
        ending = RUNNING
        if agent.done:
            ending = TRUNCATED if agent.max_step_reached else TERMINATED
        shared = self._game.env.group_reward * agent.group_reward
        sensors = tuple(value for key, value in observed.items() if key != "mask")
        group = agent.group_id or None
        return Report((name, agent.id), name, group, observed, sensors, agent.reward + shared, shared, ending, {})

    def _add_teammates(self, spec: EnvSpec, reports: Sequence[Report]) -> None:
        """A group's size varies, so the state is the mean of the others' latest observations, and their number."""
        names = [name for name, leaf in spec.observations.items() if _is_vector(leaf) and name != _TEAMMATES]
        for report in reports:
            parts = [np.zeros(0), *(report.observed[name].ravel() for name in names)]
            self._vectors[report.agent, report.group][report.key] = np.concatenate(parts, dtype=np.float32)
        for report in reports:
            group = self._vectors[report.agent, report.group]
            others = [vector for key, vector in group.items() if key != report.key] if report.group else []
            mean = np.mean(others, 0) if others else np.zeros_like(group[report.key])
            report.observed[_TEAMMATES] = np.append(mean, np.float32(len(others)))
        for report in (each for each in reports if each.ending):
            self._forget_vector(report.key)

    def _within_limit(self, report: Report) -> list[Report]:
        """An agent cannot be reset alone, so at the limit its episode is truncated and the next starts where it is."""
        key = report.key
        if report.ending:
            self._lengths.pop(key, None)
            self._heard.pop(key, None)
            return [report]
        self._heard[key] = self._clock
        is_at_limit = self._lengths[key] == self._step_limit
        self._lengths[key] = 1 if is_at_limit else self._lengths[key] + 1
        return (
            [replace(report, ending=TRUNCATED), replace(report, reward=0, team_reward=0)] if is_at_limit else [report]
        )

    def _forget(self, key: Hashable) -> None:
        del self._heard[key]
        del self._lengths[key]
        self._forget_vector(key)

    def _forget_vector(self, key: Hashable) -> None:
        for name, group in list(self._vectors.items()):
            if group.pop(key, None) is not None and not group:
                del self._vectors[name]


def _is_vector(leaf: Any) -> bool:
    return not leaf.space.is_image
