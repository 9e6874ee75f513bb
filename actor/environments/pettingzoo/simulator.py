"""A PettingZoo environment as a game."""

from collections.abc import Hashable, Mapping
from typing import Any

from actor.environments.game_interface import Report, Step
from actor.environments.pettingzoo.forms import InTurns, Parallel, Seen
from actor.environments.pettingzoo.making import is_parallel, make
from actor.environments.pettingzoo.readers import Reader, StateReader
from actor.environments.pettingzoo.survey import Survey, spaces_of
from actor.environments.watchdog import watchdog
from common.config import Config
from common.config.environments import AnyEnvironment, PettingZooConfig
from common.data.game import describe_game, stem
from common.errors import InputError


class PettingZooGame:
    """What all copies of one PettingZoo environment share: the game's spec, and how each agent is read."""

    def __init__(self, config: Config, env: PettingZooConfig, central: bool, render_mode: str | None = None) -> None:
        """With `central`, the policies that have a central critic get the state too."""
        self._render_mode = render_mode
        self._config = env
        self._first: Parallel | InTurns | None = self.make_form(env)
        try:
            self._describe(config, self._first, central)
        except BaseException:
            self._first.env.close()
            raise

    def open(self) -> "PettingZooSimulator":
        """Gives another copy."""
        form = self._first or self.make_form(self._config)
        self._first = None
        return PettingZooSimulator(self, form, self._config)

    def make_form(self, config: PettingZooConfig) -> Parallel | InTurns:
        """Makes an environment, ready to be stepped."""
        env = make(config, self._render_mode)
        return Parallel(env) if is_parallel(env) else InTurns(env)

    def role_of(self, agent: Hashable, env: Any) -> tuple[str, Reader]:
        """Gives an agent's name in the spec, and its reader.

        One that `possible_agents` did not foretell plays as a known agent with the same spaces, and if possible with
        the same name but for its number.
        """
        if reader := self._readers.get(agent):
            return str(agent), reader
        spaces = spaces_of(env, agent)
        alike = [known for known, reader in self._readers.items() if reader.spaces == spaces]
        if not alike:
            raise InputError(f"the agent {agent} has spaces that no other has; list it in possible_agents")
        known = min(alike, key=lambda known: stem(str(known)) != stem(str(agent)))
        return str(known), self._readers[known]

    def _describe(self, config: Config, form: Parallel | InTurns, central: bool) -> None:
        survey = Survey(form, self._config)
        self._readers = survey.readers
        self.notes = list(dict.fromkeys(survey.notes))
        specs = {str(agent): reader.spec for agent, reader in survey.readers.items()}
        hides_nothing = config.self_play.enabled and survey.has_perfect_information()
        self.spec = describe_game(config, specs, perfect_information=hides_nothing)
        self.state: StateReader | None = None
        self.agents_with_state: set[str] = set()
        if central and (policies := self.spec.with_central_critics(config)):
            form.begin(None, seed=0, options=self._config.reset_options)
            self.state = StateReader(form.env, survey.readers)
            self.notes.append(self.state.note)
            self.spec = self.spec.with_states(dict.fromkeys(policies, self.state.space))
            self.agents_with_state = {agent for name in policies for agent in self.spec.policies[name].agents}


class PettingZooSimulator:
    """One copy of a PettingZoo environment."""

    def __init__(self, game: PettingZooGame, form: Parallel | InTurns, config: PettingZooConfig) -> None:
        self._game = game
        self._form = form
        self._config = config

    @property
    def env(self) -> Any:
        """The PettingZoo environment."""
        return self._form.env

    def begin(self, seed: int, config: AnyEnvironment, step_limit: int | None) -> Step:
        """Starts a match. The environment is made again if its id, kwargs or wrappers have changed."""
        assert isinstance(config, PettingZooConfig)
        with watchdog.watching():
            built = self._config
            if config is not built and any(
                dict(config)[key] != dict(built)[key] for key in ("id", "kwargs", "wrappers")
            ):
                form = self._game.make_form(config)
                self.close()
                self._form = form
            self._config = config
            return self._report(self._form.begin(step_limit, seed=seed, options=config.reset_options))

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        """Applies the actions, and runs on until an agent needs one or the match is over."""
        with watchdog.watching():
            return self._report(self._form.step(actions))

    def close(self) -> None:
        """Closes the environment."""
        self.env.close()

    def _report(self, seen: list[Seen]) -> Step:
        game = self._game
        state = game.state.read(self._form, seen) if game.state else {}
        reports = []
        for each in seen:
            name, reader = game.role_of(each.agent, self.env)
            observed = reader.read(each)
            if game.state and name in game.agents_with_state:
                observed |= state | game.state.identity(name)
            team = game.spec.team_of[name]
            reports.append(
                Report(
                    each.agent, name, team, observed, each.observation, each.reward, each.reward, each.ending, each.info
                )
            )
        return Step(reports, self._form.is_over)
