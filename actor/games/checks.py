"""Checks that a config can train a game, before anything is started."""

from contextlib import closing

import numpy as np

from actor.games.copies import GameCopies
from actor.games.lineups import usual_lineup
from actor.games.players import find_script, make_player
from actor.games.series import Series
from common.config import Config
from common.config.players import player_kind
from common.data.game import GameSpec
from common.data.layout import Layout
from common.data.sizes import check_batch_fits
from common.errors import InputError

_TRIAL_TICKS = 200


def check_game(config: Config, game: GameSpec) -> None:
    """Raises InputError unless each trained policy suits its agents, and each script can be found."""
    for name in game.trained:
        own = config.for_policy(name)
        spec = game.policies[name].spec
        try:
            spec.check_trainable(own)
            check_batch_fits(own, Layout.of(own, spec))
        except InputError as error:
            raise InputError(f"the policy {name}: {error}") from None
    for key, source in config.player_sources.items():
        if player_kind(source) == "script":
            try:
                find_script(source, getattr(config.env, "import_path", ()))
            except InputError as error:
                raise InputError(f"{key}: {error}") from None


def try_scripts(config: Config, copies: GameCopies) -> None:
    """Has each script that the config names play a little among random players. Raises InputError if one fails."""
    game = copies.spec
    random = np.random.default_rng(config.seed)
    folders = getattr(config.env, "import_path", ())
    for name, policy in game.policies.items():
        anchors = config.anchors_of(name).values() if config.self_play.enabled else []
        for source in [policy.player] if policy.player else anchors:
            if player_kind(source) != "script":
                continue
            sources = dict.fromkeys(game.policies, "random") | {name: source}
            players = {each: make_player(it, game.policies[each].spec, random, folders) for each, it in sources.items()}
            lineups = [usual_lineup(game, players)]
            with closing(
                Series(copies, [name], lineups, 2, config.seed, config.training_task(), _TRIAL_TICKS)
            ) as series:
                for _ in range(_TRIAL_TICKS):
                    if not series.done:
                        series.advance()
