"""What the rest of a run knows about a game: which policy plays each agent, and which agents are a team."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from common.config import Config
from common.config.policies import MAX_POLICIES, PolicyName, as_policy_name
from common.data.spaces import Space
from common.data.spec import MAX_SPEC_BYTES, EnvSpec
from common.errors import InputError, MessageError, shorten, suggest

_NUMBERED = re.compile(r"(.*?)[\s_.:-]*\d+")
_UNITY_TEAM = "?team="
_MOST_NAMED = 6


class PolicySpec(BaseModel):
    """One policy's agents and spaces."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    agents: tuple[str, ...] = Field(min_length=1)
    spec: EnvSpec
    player: str | None = None
    """Who plays it, if it is not trained."""


class GameSpec(BaseModel):
    """A game's policies and teams. In Unity, each behaviour of each team counts as one agent."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    policies: dict[PolicyName, PolicySpec] = Field(max_length=MAX_POLICIES)
    teams: dict[str, tuple[str, ...]]
    perfect_information: bool = False
    """Whether agents take turns, see each other's moves, and meet no chance. The best play then needs no mixing."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.trained or self.policy_of.keys() != self.team_of.keys():
            raise ValueError("a game needs a trained policy, and a policy and a team for each agent")
        return self

    @cached_property
    def trained(self) -> list[str]:
        """The names of the policies that are trained."""
        return [name for name, policy in self.policies.items() if not policy.player]

    @cached_property
    def policy_of(self) -> dict[str, str]:
        """Each agent's policy."""
        return {agent: name for name, policy in self.policies.items() for agent in policy.agents}

    @cached_property
    def team_of(self) -> dict[str, str]:
        """Each agent's team."""
        return {agent: team for team, agents in self.teams.items() for agent in agents}

    def teams_against(self, policy: str, opponent: str) -> list[str]:
        """Lists the teams in which one policy has agents while the other has some elsewhere."""
        ours, theirs = ({self.team_of[agent] for agent in self.policies[name].agents} for name in (policy, opponent))
        return [team for team in self.teams if team in ours and theirs - {team}]

    def rivals(self, policy: str) -> list[str]:
        """Lists the trained policies that this one plays against. In a symmetric game, that is only itself.

        If each team has several roles, a policy is no rival of another role, since it would be on both sides then.
        """
        mirrored = {name for name in self.trained if self.teams_against(name, name)}
        others = (name for name in self.trained if name == policy or not {name, policy} <= mirrored)
        return [other for other in others if self.teams_against(policy, other)]

    def members(self, config: Config) -> int:
        """Counts the members that train it. Each needs a learner."""
        return len(self.trained) * (config.evolution.population + config.self_play.exploiters)

    def tables(self, config: Config) -> int:
        """Counts the replay tables of those members."""
        return len(self.trained) * config.tables_per_policy

    def with_central_critics(self, config: Config) -> list[str]:
        """Lists the trained policies whose critics need the state."""
        return [name for name in self.trained if config.for_policy(name).needs.central_critic]

    def with_states(self, states: Mapping[str, Space]) -> "GameSpec":
        """Gives the game in which these policies, and no others, have a state."""
        return self.with_specs(
            {name: each.spec.changed(state=states.get(name)) for name, each in self.policies.items()}
        )

    def with_specs(self, specs: Mapping[str, EnvSpec]) -> "GameSpec":
        """Gives the game in which these policies have these specs."""
        policies = {
            name: policy.model_copy(update={"spec": specs.get(name, policy.spec)})
            for name, policy in self.policies.items()
        }
        return GameSpec(policies=policies, teams=self.teams, perfect_information=self.perfect_information)

    def samples(self, config: Config) -> bool:
        """Says whether a policy that was trained with this config samples its actions when it is used."""
        by_default = config.self_play.enabled and not self.perfect_information
        return by_default if config.evaluation.sample is None else config.evaluation.sample

    @classmethod
    def from_json(cls, text: str) -> "GameSpec":
        """Reads one that came from another process."""
        if len(text) > 2 * MAX_SPEC_BYTES:
            raise MessageError(f"a game's spec may be at most {2 * MAX_SPEC_BYTES:,} bytes")
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise MessageError(f"not a valid spec of a game: {error.errors()[0]['msg']}") from None

    def to_json(self) -> str:
        """Gives the form in which it is sent and stored."""
        return self.model_dump_json(exclude_defaults=True)

    def differences(self, other: "GameSpec") -> list[str]:
        """Describes each way in which `other` differs from this game. Who plays a fixed policy may differ."""
        if self.trained != other.trained:
            return [f"trained policies are {listed(other.trained)}, but the run's are {listed(self.trained)}"]
        found = []
        for name in self.trained:
            ours, theirs = self.policies[name], other.policies[name]
            if ours.agents != theirs.agents:
                found.append(f"policy {name} plays {listed(theirs.agents)}, but the run's plays {listed(ours.agents)}")
            found += [f"policy {name}'s {text}" for text in ours.spec.differences(theirs.spec)]
        if not found and (self.policy_of, self.teams) != (other.policy_of, other.teams):
            found.append(f"agents are {listed(other.policy_of)}, but the run's are {listed(self.policy_of)}")
        return found

    def readings(self, config: Config) -> list[str]:
        """Says who plays which agents, and what follows from the game."""
        lines = [
            f"{name}: {policy.player or 'one trained policy'} plays {listed(policy.agents)}"
            for name, policy in self.policies.items()
        ]
        if config.self_play.enabled:
            lines.append(f"the teams are {shorten(' against '.join(map(listed, self.teams.values())), 400)}")
        if config.self_play.enabled and config.evaluation.sample is None:
            lines.append(
                "the game seems to hide nothing, so eval, match and export take the likeliest action "
                "(evaluation.sample)"
                if self.perfect_information
                else "the game has chance, or hidden or simultaneous moves, so eval, match and export sample actions "
                "(evaluation.sample)"
            )
        return lines


def describe_game(
    config: Config, specs: Mapping[str, EnvSpec], by_name: bool = False, perfect_information: bool = False
) -> GameSpec:
    """Shares out the agents, whose `specs` are given, among policies and teams. Raises InputError if it cannot.

    Those that the config does not name share a policy if their spaces are equal or, with `by_name`, their names are.
    """
    patterns = {name: policy.agents for name, policy in config.policies.items()}
    groups = _matched("policies", patterns, list(specs))
    rest = [agent for agent in specs if not any(agent in agents for agents in groups.values())]
    for agents in _grouped(rest, stem).values() if by_name else _with_equal_spaces(rest, specs):
        groups[_unused_name(agents[0], groups)] = agents
    if len(groups) > MAX_POLICIES:
        raise InputError(f"the agents have {len(groups)} different spaces, but a run may have {MAX_POLICIES} policies")
    policies = {}
    for name, (first, *others) in groups.items():
        for other in others:
            specs[first].require_same(specs[other], f"policies.{name}: {other} cannot share a policy with {first}")
        player = config.policies[name].player if name in config.policies else None
        policies[name] = PolicySpec(agents=(first, *others), spec=specs[first], player=player)
    if all(policy.player for policy in policies.values()):
        raise InputError("policies: every agent has a player, so there is nothing to train")
    teams = _teams(config, list(specs), groups)
    game = GameSpec(policies=policies, teams=teams, perfect_information=perfect_information)
    _check_fits(config, game)
    return game


def stem(agent: str) -> str:
    """Gives an agent's name without its last number or its Unity team, so `hider_0` becomes `hider`."""
    if _UNITY_TEAM in agent:
        return agent.partition(_UNITY_TEAM)[0]
    numbered = _NUMBERED.fullmatch(agent)
    return (numbered[1] or "agent") if numbered else agent


def matches(agent: str, name: str, patterns: Sequence[str]) -> bool:
    """Says whether an agent belongs to the policy or team of this name. Without patterns, it goes by that name."""
    if not patterns:
        return name in (agent, stem(agent))
    names = (agent, agent.partition(_UNITY_TEAM)[0])
    return any(each == pattern or fnmatchcase(each, pattern) for each in names for pattern in patterns)


def listed(names: Iterable[str]) -> str:
    """Lists names for a message, leaving out most of a long list."""
    names = list(names)
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(shorten, names[:_MOST_NAMED])) + more


def _matched(key: str, patterns: Mapping[str, Sequence[str]], agents: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, own in patterns.items():
        for each in [[pattern] for pattern in own] or [[]]:
            if not any(matches(agent, name, each) for agent in agents):
                wanted = each[0] if each else name
                raise InputError(f"{key}.{name}: no agent matches {wanted!r}; {shorten(suggest(wanted, agents), 400)}")
        members = [agent for agent in agents if matches(agent, name, own)]
        for other, taken in groups.items():
            if shared := [agent for agent in members if agent in taken]:
                raise InputError(f"{key}: {shared[0]} is in both {other} and {name}")
        groups[name] = members
    return groups


def _grouped(agents: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for agent in agents:
        groups[key(agent)].append(agent)
    return groups


def _with_equal_spaces(agents: list[str], specs: Mapping[str, EnvSpec]) -> list[list[str]]:
    groups: list[list[str]] = []
    for agent in agents:
        if group := next((each for each in groups if not specs[each[0]].differences(specs[agent])), None):
            group.append(agent)
        else:
            groups.append([agent])
    return groups


def _unused_name(agent: str, taken: Iterable[str]) -> str:
    used = {name.lower() for name in taken}
    numbered = (f"{as_policy_name(agent)[:58]}_{number}" for number in range(2, len(used) + 3))
    names = (as_policy_name(stem(agent)), as_policy_name(agent), *numbered)
    return next(name for name in names if name.lower() not in used)


def _teams(config: Config, agents: list[str], policies: Mapping[str, list[str]]) -> dict[str, tuple[str, ...]]:
    """Takes the first way of dividing the agents that gives a league at least two teams."""
    if given := config.self_play.teams:
        teams = _matched("self_play.teams", given, agents)
        if left := [agent for agent in agents if not any(agent in team for team in teams.values())]:
            raise InputError(f"self_play.teams: {listed(left)} must be in a team too")
        return {name: tuple(team) for name, team in teams.items()}
    usual = _grouped(agents, lambda agent: f"team {agent.rpartition('=')[2]}" if _UNITY_TEAM in agent else stem(agent))
    ways = [usual, policies, _grouped(agents, str)] if config.self_play.enabled else []
    return {name: tuple(team) for name, team in next((way for way in ways if len(way) > 1), usual).items()}


def _check_fits(config: Config, game: GameSpec) -> None:
    if config.self_play.enabled and (alone := next((name for name in game.trained if not game.rivals(name)), None)):
        raise InputError(
            f"self_play needs trained agents in two teams, but {alone} has no trained opponent; the teams are "
            f"{' against '.join(map(listed, game.teams.values()))}. To change them, set self_play.teams"
        )
    for_one_policy = {
        "deterministic": config.deterministic,
        "checkpoint.start_from": config.checkpoint.start_from,
        "replay.start_from": config.replay.start_from,
    }
    if len(game.trained) > 1 and (key := next((key for key, value in for_one_policy.items() if value), None)):
        raise InputError(f"{key} is for a run that trains one policy, but this game has {listed(game.trained)}")
