"""Checks that a config can train a game, before anything is started."""

from actor.games.players import find_script
from common.config import Config
from common.config.players import player_kind
from common.data.game import GameSpec
from common.data.layout import Layout
from common.data.sizes import check_batch_fits
from common.errors import InputError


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
