"""Opens the copies of a game, and rebuilds any that fails."""

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from actor.environments.game_interface import Simulator, Step
from actor.environments.interface import Launch, StoppedError
from actor.environments.recovery import Backoff, ExitedError
from common.config import Config
from common.config.environments import AnyEnvironment, PettingZooConfig, UnityConfig
from common.data.game import GameSpec
from common.data.observing import MisfitError
from common.errors import InputError

T = TypeVar("T")
U = TypeVar("U")

log = logging.getLogger(__name__)


class Game(Protocol):
    """A kind of game, whose spec has been found out."""

    spec: GameSpec
    notes: list[str]

    def open(self) -> Simulator:
        """Gives another copy."""


class Copy:
    """One simulator. After a failure it is closed, and a new one is opened once it has waited."""

    def __init__(self, game: Game) -> None:
        self.simulator: Simulator | None = game.open()
        self.backoff = Backoff()
        self._game = game
        self._good_steps = 0
        self._is_proven = False

    def attempt(self, advance: Callable[[Simulator], Step]) -> Step | str:
        """Gives the simulator's next step, or else says how it failed. Raises the failure if it always fails."""
        try:
            self.simulator = self.simulator or self._game.open()
            step = advance(self.simulator)
        except SystemExit as error:
            raise ExitedError(f"the environment called sys.exit({error.code!r})") from error
        except Exception as error:
            if isinstance(error, StoppedError | InputError) and not isinstance(error, MisfitError):
                raise
            return self.fail(error)
        self._good_steps += 1
        return step

    def note_ending(self) -> None:
        """Notes that an episode was played to its end, so that the simulator deserves more tries."""
        self.backoff.failures = 0
        self._is_proven = True

    def fail(self, error: Exception) -> str:
        """Closes the simulator, and describes its failure."""
        self.close()
        problem = self.backoff.note_failure(error, self._good_steps, self._is_proven)
        self._good_steps = 0
        return problem

    def close(self) -> None:
        """Closes the simulator, if one is open."""
        simulator = self.simulator
        self.simulator = None
        try:
            if simulator:
                simulator.close()
        except Exception:
            log.warning("the environment could not be closed", exc_info=True)


class GameCopies:
    """Several copies of one game. Those in other processes are stepped side by side."""

    def __init__(
        self,
        config: Config,
        env: AnyEnvironment,
        copies: int,
        launch: Launch | None = None,
        *,
        for_training: bool = False,
        render_mode: str | None = None,
    ) -> None:
        """Only copies `for_training` give the state that a central critic needs."""
        game = _open_game(config, env, for_training, launch or Launch(), render_mode)
        self.spec = game.spec
        self.notes = game.notes
        self.has_matches = env.abilities.starts_on_demand
        """Whether all its agents start and end together. Those of a Unity scene do not."""
        copies = 1 if env.abilities.one_instance else copies
        self._pool = ThreadPoolExecutor(copies) if copies > 1 and not env.abilities.steps_in_process else None
        self.copies = [Copy(game)]
        try:
            self.map(lambda _: self.copies.append(Copy(game)), range(copies - 1))
        except BaseException:
            self.close()
            raise

    @property
    def first_env(self) -> Any:
        """The user's own object in the first copy, or None if there is none."""
        simulator = self.copies[0].simulator
        return simulator.env if simulator else None

    def map(self, function: Callable[[T], U], items: Iterable[T]) -> list[U]:
        """Calls a function that waits for a simulator on each item."""
        return list(self._pool.map(function, items) if self._pool else map(function, items))

    def close(self) -> None:
        """Closes every copy."""
        if self._pool:
            self._pool.shutdown()
        for copy in self.copies:
            copy.close()


def _open_game(config: Config, env: AnyEnvironment, central: bool, launch: Launch, render_mode: str | None) -> Game:
    if isinstance(env, UnityConfig):
        from actor.environments.unity.game import UnityGame

        return UnityGame(config, env.for_watching() if render_mode == "human" else env, central, launch)
    from actor.environments.pettingzoo.simulator import PettingZooGame

    assert isinstance(env, PettingZooConfig)
    return PettingZooGame(config, env, central, render_mode)
