"""Opens a game for a series of matches, and plays it through: unseen, in a window or on video."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from actor.environments.gymnasium.frames import require_render_mode
from actor.environments.interface import Launch
from actor.games.copies import GameCopies
from actor.games.series import Series
from common.config import Config
from common.errors import InputError
from covey.local.inspection import hosting_an_environment
from covey.output.recording import Recording
from covey.playing import play_through, require_frames

_LAST_POSITION_SECONDS = 1


@contextmanager
def opening_game(config: Config, matches: int, seed: int, render: bool, is_filmed: bool) -> Iterator[GameCopies]:
    """Opens as many copies as are of use, or one to look at."""
    env = config.evaluation_task().env
    if is_filmed:
        require_frames(env)
    mode = "rgb_array" if is_filmed else "human" if render else None
    count = min(matches, config.evaluation.copies) if env.abilities.evaluates_apart and not mode else 1
    with hosting_an_environment(), ExitStack() as cleanup:
        try:
            copies = cleanup.enter_context(closing(GameCopies(config, env, count, Launch(seed), render_mode=mode)))
        except InputError as error:
            if mode and "render_mode" in str(error):
                raise InputError(f"{env.id} cannot be rendered: it takes no render_mode argument") from error
            raise
        if mode and (shown := copies.first_env) is not None:
            require_render_mode(getattr(shown, "metadata", {}), mode, env.id)
        yield copies


def play_series(series: Series, copies: GameCopies, matches: int, name: str, video: Path | None) -> None:
    """Plays a series to its end, and records its only copy if there is a `video`."""
    if video is None:
        play_through(series, matches, name)
        return
    frame_rate = copies.first_env.metadata.get("render_fps", 30)
    with closing(Recording(video, frame_rate)) as recording:

        def record(times: int = 1) -> None:
            if (env := copies.first_env) is not None and (frame := env.render()) is not None:
                for _ in range(times):
                    recording.add(frame)

        play_through(series, matches, name, record)
        record(max(1, round(_LAST_POSITION_SECONDS * frame_rate)))
