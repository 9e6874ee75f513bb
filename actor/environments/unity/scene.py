"""A Unity scene as an environment: one behaviour's agents are trained, and the rest are acted for."""

import difflib
from pathlib import Path
from typing import Any

import numpy as np

from actor.environments.interface import Launch, Rows, Tick
from actor.environments.unity.behaviors import (
    Behavior,
    BehaviorSpec,
    check_sensors,
    is_named,
    new_behaviors,
    split_agents,
)
from actor.environments.unity.connection import Connection
from actor.environments.unity.episodes import Episodes, Report
from actor.environments.unity.fixed_opponents import Idle, make_fixed_opponent
from common.config.environments import UnityConfig
from common.config.tasks import Task
from common.data.codec import Columns
from common.errors import InputError, suggest

# Behaviours show themselves only when one of their agents first decides, so a scene is watched for a while.
SURVEY_TICKS = 25
LONGEST_SURVEY = 2000


class Scene:
    """Presents the agents of one behaviour as an environment. Fixed opponents act for the other behaviours."""

    def __init__(
        self,
        config: UnityConfig,
        fallback_limit: int | None,
        launch: Launch,
        seeds: np.random.Generator,
        log: Path | None,
    ) -> None:
        self._config = config
        self._task = Task(env=config)
        self._fallback_limit = fallback_limit
        self._random = seeds
        self._behavior_specs: dict[str, BehaviorSpec] = {}
        self._notes: list[str] = []
        self._doubts: list[str] = []
        self._fixed_opponents: dict[str, Idle] = {}
        self._teams: dict[str, Behavior] = {}
        self._actions: dict[str, list[dict[str, Any]]] = {}
        self._connection = Connection(config, launch, int(seeds.integers(2**31)), log)
        try:
            self._trained = self._survey()
            self._assign_behaviors()
        except BaseException:
            self.close()
            raise
        self._episodes = Episodes(self.spec)

    def reset(self, seed: int, episodes: int | None = None, task: Task | None = None) -> Tick:
        """Resets the scene. A player takes a seed only as it starts, and all of its agents always play.

        `episodes` therefore only marks an evaluation, to which the fallback step limit applies.
        """
        fallback_limit = None if episodes is None else self._fallback_limit
        self._task = task or self._task
        self._episodes.reset(self._task.env.max_steps or fallback_limit)
        self._send_parameters()
        for opponent in self._fixed_opponents.values():
            opponent.reset()
        return self._tick(self._connection.reset())

    def step(self, actions: Columns) -> Tick:
        """Sends these actions with the fixed opponents', and runs the scene until some agent decides or ends."""
        if len(self._positions):
            team = next(iter(self._teams.values()))
            for position, action in zip(self._positions, team.encode(actions, len(self._positions)), strict=True):
                self._slots[position].update(action)
        tick = self._tick(self._connection.step(self._actions))
        if tick.outcomes and self._task.ranges:
            self._send_parameters()  # they are the whole scene's, and an agent reads them as its episode begins
        return tick

    def close(self) -> None:
        """Ends the player, or disconnects from the editor."""
        self._connection.close()

    def _send_parameters(self) -> None:
        drawn = self._task.draw(self._random)
        assert isinstance(drawn, UnityConfig)
        self._connection.set_parameters(drawn.parameters)

    def _survey(self) -> str:
        """Plays idly until the behaviours have shown themselves, and returns the name of the one to train."""
        wanted = self._config.behavior
        self._send_parameters()
        output = self._connection.reset()
        for tick in range(LONGEST_SURVEY):
            self._record_behaviors(output)
            found = any(is_named(name, wanted) for name in self._behavior_specs)
            if found or (wanted is None and self._behavior_specs and tick >= SURVEY_TICKS):
                break
            idle = {}
            for name, behavior_spec in self._behavior_specs.items():
                _, deciding = split_agents(output, name)
                idle[name] = Idle(behavior_spec).behavior.idle_messages(deciding)
            output = self._connection.step(idle)
        self._connection.take_statistics()
        names = sorted({name.partition("?")[0] for name in self._behavior_specs})
        if not names:
            raise InputError("no agent in the scene asks for a decision; give one a Decision Requester")
        if wanted is None and len(names) > 1:
            raise InputError(
                f"the scene has the behaviours {', '.join(names)}; name the one to train in env.behavior, or "
                "several in policies"
            )
        if wanted is not None and not found:
            raise InputError(
                f"env.behavior: the scene has no {wanted!r}; {suggest(wanted, [*names, *self._behavior_specs])}"
            )
        return wanted or names[0]

    def _record_behaviors(self, output: Any) -> None:
        found = new_behaviors(output, self._connection.package)
        self._behavior_specs |= {name: it for name, it in found.items() if name not in self._behavior_specs}

    def _assign_behaviors(self) -> None:
        """Makes each new behaviour either a team of the trained policy or a fixed opponent."""
        for name, behavior_spec in self._behavior_specs.items():
            if name in self._teams or name in self._fixed_opponents:
                continue
            if not is_named(name, self._trained):
                self._fixed_opponents[name] = make_fixed_opponent(behavior_spec, self._source_for(name), self._random)
                continue
            behavior = Behavior(behavior_spec, self._config)
            if not self._teams:
                self.spec = behavior.describe()
                self._doubts += check_sensors([behavior], self._config)
            else:
                self.spec.require_same(behavior.describe(), f"{name} cannot share a policy with its other teams")
            self._teams[name] = behavior

    def _source_for(self, name: str) -> str:
        others = self._config.others
        plain = name.partition("?")[0]
        if source := others.get(name) or others.get(plain):
            return source
        unused = [key for key in others if not any(is_named(known, key) for known in self._behavior_specs)]
        if near := difflib.get_close_matches(plain, unused, n=1):
            self._notes.append(
                f"env.others says nothing of {name}, so it stands still; did you mean {plain!r} by {near[0]!r}?"
            )
        if self._config.behavior is None:
            self._notes.append(f"the behaviour {name} appeared late; only {self._trained} is trained (env.behavior)")
        return "zero"

    def _tick(self, output: Any) -> Tick:
        if output.rl_initialization_output.brain_parameters:
            self._record_behaviors(output)
            self._assign_behaviors()
        self._actions = {}
        for name, opponent in self._fixed_opponents.items():
            ended, deciding = split_agents(output, name)
            self._actions[name] = opponent.behavior.encode(opponent.act(ended, deciding), len(deciding))

        reports = []
        parts = []
        self._slots = list[dict[str, Any]]()
        for name, team in self._teams.items():
            ended, deciding = split_agents(output, name)
            self._actions[name] = team.idle_messages(deciding)  # which an agent with a bad value is left with
            self._slots += [*({} for _ in ended), *self._actions[name]]
            agents = [*ended, *deciding]
            share = self._config.group_reward
            reports += [
                Report((name, agent.id), agent.reward + share * agent.group_reward, agent.done, agent.max_step_reached)
                for agent in agents
            ]
            parts.append(Rows.blank(self.spec)._replace(observed=team.observe(agents)))
        tick, self._positions = self._episodes.advance(reports, Rows.joined(parts).observed)
        problems = [*tick.problems, *self._notes]
        tick = tick._replace(problems=problems, doubts=self._doubts, statistics=self._connection.take_statistics())
        self._notes = []
        self._doubts = []
        return tick
