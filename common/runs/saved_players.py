"""Saved runs that play in a game, as anchors or as a policy's `player`. A run keeps its own copies of them."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from common.config import Config
from common.config.players import player_kind, split_checkpoint
from common.data.game import GameSpec
from common.errors import InputError
from common.files import scratch_beside, write_atomically
from common.runs.checkpoint import Checkpoint, Description, read_description
from common.runs.directory import RunDirectory
from common.runs.policy_checkpoints import find_policies


def source_checkpoints(source: str) -> list[Path]:
    """Gives the checkpoint of each policy that a source such as `runs/a@latest` has."""
    return find_policies(*split_checkpoint(source))


def fitting_checkpoint(paths: Sequence[Path], game: GameSpec, policy: str) -> Path:
    """Chooses the one that can play a policy's agents, and by its name among several. Raises InputError if none can."""
    misfits = {path: _misfit(read_description(path), game, policy) for path in paths}
    fitting = [path for path, misfit in misfits.items() if not misfit]
    if not fitting:
        raise InputError(f"it cannot play {policy}, whose {misfits[paths[0]]}")
    agents = set(game.policies[policy].agents)

    def drawbacks(path: Path) -> tuple[bool, bool]:
        saved = read_description(path)
        own = saved.game.policies[saved.policy].agents if saved.game and saved.policy else ()
        return agents.isdisjoint(own), saved.policy != policy

    return min(fitting, key=drawbacks)


class SavedPlayers:
    """The saved players that a config names. Each is read from the run's copy, or else from where it was."""

    def __init__(self, config: Config, directory: RunDirectory | None) -> None:
        self._config = config
        self._directory = directory
        self._sources = {key: it for key, it in config.player_sources.items() if player_kind(it) == "saved"}

    def check(self) -> None:
        """Raises InputError unless each can be read."""
        for key, source in self._sources.items():
            try:
                for path in self.checkpoints(source):
                    Checkpoint.read(path, with_state=False)
            except InputError as error:
                raise InputError(f"{key}: {error}") from None

    def copy(self) -> None:
        """Copies the policies of those that the run has no copy of, so that it never depends on another run."""
        for source in self._sources.values():
            if (folder := self._folder(source)) and not folder.exists():
                scratch = scratch_beside(folder)
                scratch.mkdir(parents=True)
                for number, path in enumerate(source_checkpoints(source)):
                    policy = replace(Checkpoint.read(path, with_state=False), state={})
                    write_atomically(scratch / f"{number}.safetensors", policy.to_bytes())
                scratch.replace(folder)

    def in_game(self, game: GameSpec, only_players: bool = False) -> dict[tuple[str, str], Path]:
        """Gives the file with which each source plays each policy, by policy and source.

        An entry of `self_play.anchors` plays those of the policies that it fits. One that fits none is an InputError.
        With `only_players`, the anchors are left out.
        """
        files = {}
        for key, source in self._sources.items():
            if only_players and not key.endswith(".player"):
                continue
            problems = []
            policies = list(self._policies(key, game))
            for policy in policies:
                try:
                    files[policy, source] = fitting_checkpoint(self.checkpoints(source), game, policy)
                except InputError as error:
                    problems.append(error)
            if problems and len(problems) == len(policies):
                raise InputError(f"{key}: {source}: {problems[0]}")
        return files

    def _policies(self, key: str, game: GameSpec) -> Iterator[str]:
        for name in game.policies:
            if key.startswith(f"policies.{name}.") or (key.startswith("self_play.") and name in game.trained):
                yield name

    def checkpoints(self, source: str) -> list[Path]:
        """Gives the checkpoint of each policy that a source has."""
        folder = self._folder(source)
        return (sorted(folder.glob("*.safetensors")) if folder else []) or source_checkpoints(source)

    def _folder(self, source: str) -> Path | None:
        name = hashlib.sha256(source.encode(errors="replace")).hexdigest()[:16]
        return self._directory.players / name if self._directory else None


def _misfit(saved: Description, game: GameSpec, policy: str) -> str | None:
    ours = game.policies[policy].spec.changed(state=None)
    differences = saved.spec.changed(state=None).differences(ours)
    return differences[0].replace("the run's", "the saved policy's") if differences else None
