"""Plays a run's policies in its game, for `covey eval`."""

import warnings
from pathlib import Path

import numpy as np

from actor.games.lineups import Opponent, lineups_against, usual_lineup
from actor.games.players import RandomPlayer
from actor.games.series import Series
from common.config import Config
from common.data.game import listed
from common.errors import InputError
from common.runs.checkpoint import Description, read_description
from common.runs.policy_checkpoints import find_policy, trained_policies
from covey.games.contestants import fixed_players, network_player, run_of
from covey.games.showing import opening_game, play_series


def evaluate_in_game(
    checkpoints: list[Path],
    scored: list[str],
    config: Config,
    episodes: int,
    seed: int,
    sample: bool | None,
    render: bool,
    video: Path | None,
) -> Series:
    """Plays the policies together, and keeps the outcomes of the `scored` ones. After self-play they meet `random`."""
    saved = {path: read_description(path) for path in checkpoints}
    first = saved[checkpoints[0]]
    assert first.game is not None
    random = np.random.default_rng([seed, 1])
    with opening_game(config, episodes, seed, render, bool(video)) as copies:
        game = copies.spec
        if differences := first.game.with_states({}).differences(game):
            raise InputError(f"{config.env.id} is not as it was in this run: its {'; its '.join(differences)}")
        at_random = {name: RandomPlayer(game.policies[name].spec, random) for name in game.trained}
        paths = _with_partners({each.policy or "": path for path, each in saved.items()}, first)
        trained = {name: network_player(path, random, sample) for name, path in paths.items()}
        usual = at_random | trained | fixed_players(game, config, run_of(checkpoints[0]), random)
        lineups = [usual_lineup(game, usual)]
        if config.self_play.enabled:
            lineups = lineups_against(
                game, {name: usual[name] for name in scored}, Opponent("random", at_random), usual
            )
        series = Series(copies, scored, lineups, episodes, seed, config.evaluation_task(), config.evaluation.max_steps)
        play_series(series, copies, episodes, config.env.id, video)
    return series


def _with_partners(paths: dict[str, Path], description: Description) -> dict[str, Path]:
    """One policy's file plays with the best of its run's others, if it still lies in that run."""
    assert description.game is not None
    missing = [name for name in description.game.trained if name not in paths]
    run = run_of(next(iter(paths.values())))
    if missing and run and trained_policies(run) == description.game.trained:
        return paths | {name: find_policy(run.path, "best", name) for name in missing}
    if missing and not description.config.self_play.enabled:
        warnings.warn(f"this checkpoint lies outside its run, so {listed(missing)} will play at random", stacklevel=2)
    return paths
