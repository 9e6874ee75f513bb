"""Turns what a user names, such as a run, `random` or a script, into players for a game's policies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from actor.games.players import NetworkPlayer, Player, ScriptedPlayer, make_player
from common.config import Config
from common.config.players import absolute_source, player_kind
from common.data.game import GameSpec
from common.errors import InputError
from common.policy.agents import Agents, noise_for_variety
from common.policy.runtime import OnnxRuntime
from common.runs.checkpoint import Checkpoint, read_description
from common.runs.directory import RunDirectory
from common.runs.saved_players import SavedPlayers, fitting_checkpoint, source_checkpoints


@dataclass(frozen=True)
class Contestant:
    """Someone who can play: the checkpoints of a run's policies, or else a built-in player or a script."""

    name: str
    checkpoints: Sequence[Path] = ()
    script: str | Callable[..., Any] = ""
    only: Sequence[str] = ()
    """The policies that it may play, if it is an anchor of only some."""

    @classmethod
    def of(cls, source: str, name: str | None = None) -> "Contestant":
        """Reads a source such as `runs/a@latest`, `random` or `bots.py:chase`."""
        if player_kind(source) == "saved":
            return cls(name or source, source_checkpoints(source))
        return cls(name or source, script=absolute_source(source, Path()))

    def players(
        self, game: GameSpec, config: Config, random: np.random.Generator, sample: bool | None, in_own_role: bool = True
    ) -> dict[str, Player]:
        """Gives a player for each policy that it can play. Raises InputError if there is none.

        With `in_own_role`, a checkpoint that was one of several policies plays only the agents that it trained as.
        """
        roles = {name: it for name, it in game.policies.items() if name in self.only or not self.only}
        if callable(script := self.script):
            return {name: ScriptedPlayer(it.spec, self.name, script, random) for name, it in roles.items()}
        if script:
            folders = getattr(config.env, "import_path", ())
            return {name: make_player(script, it.spec, random, folders) for name, it in roles.items()}
        players: dict[str, Player] = {}
        problems = []
        for name, policy in roles.items():
            try:
                path = fitting_checkpoint(self.checkpoints, game, name)
            except InputError as error:
                problems.append(error)
                continue
            if not (in_own_role and _has_another_role(path, policy.agents)):
                players[name] = network_player(path, random, sample)
        if len(problems) == len(roles):
            raise InputError(f"{self.name}: {problems[0]}")
        return players


def network_player(path: Path, random: np.random.Generator, sample: bool | None) -> Player:
    """Gives the player of a checkpoint. Without `sample`, it samples its actions if its run says so."""
    saved = Checkpoint.read(path, with_state=False)
    description = saved.description
    spec = description.spec.changed(state=None)
    runtime = OnnxRuntime(saved.policy)
    agents = Agents.of(description.config, spec, random, description.samples if sample is None else sample)
    agents.noise_scale = noise_for_variety(description.config) if sample else 0
    return NetworkPlayer(spec, agents, lambda: runtime)


def fixed_players(
    game: GameSpec, config: Config, run: RunDirectory | None, random: np.random.Generator
) -> dict[str, Player]:
    """Gives the player of each policy that the config leaves to one."""
    sources = {name: policy.player for name, policy in config.policies.items() if policy.player}
    files = SavedPlayers(config, run).in_game(game, only_players=True)
    folders = getattr(config.env, "import_path", ())
    return {
        name: network_player(files[name, source], random, None)
        if (name, source) in files
        else make_player(source, game.policies[name].spec, random, folders)
        for name, source in sources.items()
    }


def run_of(checkpoint: Path) -> RunDirectory | None:
    """Gives the run directory in which a checkpoint lies, if it lies in one."""
    directory = RunDirectory(checkpoint.absolute().parent.parent)
    return directory if directory.config.is_file() else None


def _has_another_role(path: Path, agents: Sequence[str]) -> bool:
    saved = read_description(path)
    if not (saved.game and saved.policy and set(agents) <= saved.game.policy_of.keys()):
        return False
    return set(agents).isdisjoint(saved.game.policies[saved.policy].agents)
