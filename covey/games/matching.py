"""Implements `covey match`, which plays two runs, checkpoints or anchors against each other."""

import os
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from actor.games.copies import GameCopies
from actor.games.match import Lineup
from actor.games.players import Player
from actor.games.series import Series
from common.config import Config
from common.config.environments import for_this_machine
from common.config.loading import load_config
from common.config.players import player_kind, split_checkpoint
from common.config.sections import CheckpointConfig, ReplayConfig
from common.config.sources import ConfigSource
from common.data.game import GameSpec, listed
from common.errors import InputError, shorten, suggest
from common.files import user_path
from common.runs.checkpoint import read_description
from common.runs.directory import RunDirectory, SavedCheckpoint
from common.runs.saved_players import SavedPlayers
from common.runs.summary import Summary
from covey.games.contestants import Contestant, fixed_players, run_of
from covey.games.report import MatchResult, Tally
from covey.games.showing import opening_game, play_series
from covey.origins import AnyPath, AnyRun, as_path
from covey.playing import MAX_EPISODES, check_overrides, config_to_play, whole_number
from covey.script_environments import check_unchanged, objects_of
from evolver.storage.database import Database, read_once

AnyPlayer: TypeAlias = AnyRun | Callable[..., Any]


def match(
    a: AnyPlayer,
    b: AnyPlayer,
    matches: int = 200,
    *,
    seed: int = 0,
    sample: bool | None = None,
    team: str | None = None,
    game: ConfigSource | None = None,
    overrides: Mapping[str, Any] | None = None,
    render: bool = False,
    video: AnyPath | None = None,
    unity_path: AnyPath | None = None,
    editor: bool = False,
) -> MatchResult:
    """Plays `a` against `b`, equally often in each team, and returns the result as `a` sees it.

    Each is a run, such as "runs/a" or "runs/a@latest", a checkpoint file, the name of one of the run's anchors or
    snapshots, "random", "zero", a script such as "bots.py:chase", or a function of an observation.
    The game is that of the first run, unless `game` gives a config. `overrides` changes dotted keys of `env` and
    `evaluation`.
    `team` keeps `a` in one team. `sample` says whether trained policies sample their actions, in place of what their
    runs say. `render` shows a window, and `video` records one further match in each team to an .mp4 or .gif file.
    """
    if render and video:
        raise InputError("give --render or --video, not both")
    matches = whole_number("matches", matches, 1, MAX_EPISODES)
    seed = whole_number("seed", seed, 0)
    film = as_path(video, "video") if video else None
    check_overrides(overrides)
    sources = [_as_source(a, "a"), _as_source(b, "b")]
    trained, run = _home(sources, game)
    with objects_of(trained, overrides or {}) as named:
        config = config_to_play(trained, named, None)
        config.env = for_this_machine(
            config.env, None if unity_path is None else as_path(unity_path, "unity_path"), editor
        )
        check_unchanged(trained, config)
        table = _Table([_contestant(each, config, run) for each in sources], config, run, team, sample, seed)
        if film:  # first, since a game that cannot be recorded should not cost the matches
            table.play(1, render, film)
        return table.play(matches, render, None)


class _Table:
    """Seats two contestants in a game, and has them play."""

    def __init__(
        self,
        sides: list[Contestant],
        config: Config,
        run: RunDirectory | None,
        team: str | None,
        sample: bool | None,
        seed: int,
    ) -> None:
        self._sides = sides
        self._config = config
        self._run = run
        self._team = team
        self._sample = sample
        self._seed = seed

    def play(self, matches: int, render: bool, video: Path | None) -> MatchResult:
        """Opens the game, and plays at least that many matches."""
        config = self._config
        with opening_game(_with_teams(config), matches, self._seed, render, bool(video)) as copies:
            seats, notes = self._seat(copies)
            task = config.evaluation_task()
            limit = config.evaluation.max_steps
            series = Series(copies, copies.spec.policies, list(seats.values()), matches, self._seed, task, limit)
            play_series(series, copies, matches, config.env.id, video)
        margins = {team: series.margins[lineup] for team, lineup in seats.items()}
        if not all(margins.values()):
            raise InputError(f"no match of {config.env.id} had agents of both sides in it")
        is_repeated = all(len(each) > 1 and len(set(each)) == 1 for each in margins.values())
        if is_repeated and copies.spec.perfect_information and not (self._sample or notes):
            notes.append("In each team all matches ended alike. If neither side mixes its moves, they were one match.")
        overall = Tally.of([margin for each in margins.values() for margin in each])
        a, b = (side.name for side in self._sides)
        teams = {team: Tally.of(each) for team, each in margins.items()}
        return MatchResult(**dict(overall), a=a, b=b, teams=teams, lost_matches=series.lost, notes=notes)

    def _seat(self, copies: GameCopies) -> tuple[dict[str, Lineup], list[str]]:
        """Gives a lineup for each team that the first side can play in, and what the user should know of them."""
        game = copies.spec
        random = np.random.default_rng([self._seed, 1])
        sample, notes = self._sampling(game)
        for in_own_role in (True, False):
            ours, theirs = (side.players(game, self._config, random, sample, in_own_role) for side in self._sides)
            # The fixed players are made only if they are needed, since their scripts may be gone.
            seats = self._lineups(game, ours, theirs, {})
            seats = seats or self._lineups(game, ours, theirs, fixed_players(game, self._config, self._run, random))
            if seats:
                return seats, notes
        a, b = self._sides
        raise InputError(
            f"{a.name} and {b.name} cannot meet{f' with the first in {self._team}' if self._team else ''}: the first "
            f"can play {listed(ours)} and the second {listed(theirs)}, but the game has {listed(game.policies)}"
        )

    def _lineups(
        self, game: GameSpec, ours: Mapping[str, Player], theirs: Mapping[str, Player], fixed: Mapping[str, Player]
    ) -> dict[str, Lineup]:
        return {team: lineup for team in self._teams(game) if (lineup := _lineup(game, team, ours, theirs, fixed))}

    def _sampling(self, game: GameSpec) -> tuple[bool | None, list[str]]:
        is_saved = all(side.checkpoints for side in self._sides)
        if self._sample is None and is_saved and game.perfect_information:
            return True, ["Both sides varied their actions, since they would otherwise repeat one match."]
        return self._sample, []

    def _teams(self, game: GameSpec) -> list[str]:
        """A team may also be named by one of its agents or policies."""
        if (wanted := self._team) is None:
            return list(game.teams)
        agents = game.policies[wanted].agents if wanted in game.policies else [wanted]
        teams = [name for name, members in game.teams.items() if name == wanted or set(members) & set(agents)]
        if not teams:
            raise InputError(f"--team: the game has no team {shorten(wanted)!r}; {suggest(wanted, game.teams)}")
        return teams


def _lineup(
    game: GameSpec, team: str, ours: Mapping[str, Player], theirs: Mapping[str, Player], fixed: Mapping[str, Player]
) -> Lineup | None:
    """An agent that its side cannot play is left to the config's player. Each side must play some agent."""
    sides = {agent: ours if game.team_of[agent] == team else theirs for agent in game.policy_of}
    own = {agent: side[game.policy_of[agent]] for agent, side in sides.items() if game.policy_of[agent] in side}
    players = {agent: fixed[policy] for agent, policy in game.policy_of.items() if policy in fixed} | own
    has_both = len({game.team_of[agent] == team for agent in own}) == 2
    return Lineup(players, frozenset(game.teams[team])) if has_both and len(players) == len(sides) else None


def _with_teams(config: Config) -> Config:
    """A match needs teams and may seat anyone anywhere, even if the run had no league or left some agents to others."""
    policies = {name: policy.model_copy(update={"player": None}) for name, policy in config.policies.items()}
    self_play = config.self_play.model_copy(update={"enabled": True})
    for_training = {"deterministic": False, "checkpoint": CheckpointConfig(), "replay": ReplayConfig()}
    return config.model_copy(update={"policies": policies, "self_play": self_play, **for_training})


def _as_source(given: AnyPlayer, argument: str) -> str | Callable[..., Any]:
    if isinstance(given, Summary | SavedCheckpoint):
        return str(given.run_dir if isinstance(given, Summary) else given.path)
    if isinstance(given, str | os.PathLike):
        return os.fspath(given)
    if callable(act := getattr(given, "act", given) if not isinstance(given, type) else given):
        return act
    raise InputError(f"{argument} must be a run, a player's name or a function, not {reprlib.repr(given)}")


def _home(sources: list[str | Callable[..., Any]], game: ConfigSource | None) -> tuple[Config, RunDirectory | None]:
    """Gives the config of the game to play, and the run that it is from."""
    if game is not None:
        config, run = load_config(game, {}), None
    else:
        saved = [each for each in sources if isinstance(each, str) and player_kind(each) == "saved"]
        if not saved:
            raise InputError("neither side is a run, so name the game's config with --game, or game=")
        # An anchor's name looks like a path that does not exist.
        saved.sort(key=lambda each: not _is_on_disk(each))
        first = Contestant.of(saved[0]).checkpoints[0]
        config, run = read_description(first).config, run_of(first)
    if not config.env.abilities.has_named_agents:
        raise InputError(
            f"{config.env.id} is read as an environment that has one agent, so nobody can play against it; "
            "if it is PettingZoo's, give a config with env.kind: pettingzoo"
        )
    return config, run


def _is_on_disk(source: str) -> bool:
    return user_path(split_checkpoint(source)[0]).exists()


def _contestant(source: str | Callable[..., Any], config: Config, run: RunDirectory | None) -> Contestant:
    if callable(source):
        return Contestant(getattr(source, "__name__", type(source).__name__), script=source)
    anchors = {name: it for policy in ("", *config.policies) for name, it in config.anchors_of(policy).items()}
    if player_kind(source) != "saved" or _is_on_disk(source):
        return Contestant.of(source)
    if source not in anchors:
        snapshots = _snapshots(run) if run else {}
        if source not in snapshots:
            advice = shorten(suggest(source, [*anchors, *snapshots]), 300)
            raise InputError(f"{shorten(source)} is no run, checkpoint, anchor or snapshot; {advice}")
        return Contestant(source, [snapshots[source]])
    owners = [name for name, policy in config.policies.items() if source in policy.anchors]
    if source in config.anchors_of(""):
        owners = []
    if len({config.anchors_of(name)[source] for name in owners}) > 1:
        raise InputError(f"{listed(owners)} each have an anchor {source}; name its file or its run instead")
    if player_kind(anchors[source]) == "saved":
        return Contestant(source, SavedPlayers(config, run).checkpoints(anchors[source]), only=owners)
    return replace(Contestant.of(anchors[source], source), only=owners)


def _snapshots(run: RunDirectory) -> dict[str, Path]:
    """Gives the file of each snapshot and exploiter in a run's pool, by its name in the league."""
    state = read_once(run.database, Database.load)
    scores = state.league.scores_in_pool() if state else {}
    return {name: run.new_checkpoint(it.checkpoint, it.member, it.env_steps).path for name, it in scores.items()}
