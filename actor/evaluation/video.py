"""Records the start of each evaluation's first episode, in a way that leaves its score as it is."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future

from actor.environments.gymnasium.copies import GymnasiumCopies
from actor.environments.gymnasium.frames import require_render_mode
from actor.environments.interface import Environment
from actor.environments.viewing import Camera
from actor.evaluation.clip import Clip
from actor.evaluation.episodes import Evaluation
from common.config import Config
from common.errors import CoveyError
from common.policy.exported import ExportedPolicy
from common.policy.runtime import OnnxRuntime
from common.process.user_modules import describe_error
from common.v1 import evolver_pb2 as pb

_FAREWELL_SECONDS = 2

log = logging.getLogger(__name__)


class Recorder:
    """Makes a video for each evaluation job. After a failure it warns once, and makes no more.

    A renderer may crash, hang or change the simulation. So the first episode is played a second time, in a process of
    its own, while the evaluation goes on. Only an environment that cannot be opened twice is rendered as it is scored.
    """

    def __init__(self, config: Config, warn: Callable[[str], None]) -> None:
        self._config = config
        self._warn = warn
        self._has_failed = False
        self._video: Future[bytes] | None = None
        self._in_place: tuple[GymnasiumCopies, Clip] | None = None
        self._camera: Camera | None = None
        self._camera_in_use = threading.Lock()

    def begin(self, job: pb.EvaluationJob, policy: ExportedPolicy, environment: Environment) -> None:
        """Starts on the video of a job that `environment` is about to play."""
        self.abandon()
        if self._has_failed:
            return
        env = self._config.env
        if not env.abilities.gives_frames:
            self.fail(f"{env.id} gives no frames")
        elif env.abilities.real_time:
            self.fail("rendering would hold up an environment that has env.real_time")
        elif env.abilities.evaluates_apart:
            self._video = Future()
            threading.Thread(target=self._play_again, args=(job, policy, self._video), daemon=True).start()
        elif isinstance(environment, GymnasiumCopies):
            self._in_place = (environment, Clip(environment.metadata.get("render_fps"), env.abilities.action_repeat))
        else:
            self.fail(
                "an environment that has env.one_instance cannot be recorded in a subprocess or in its vector form"
            )

    def before_step(self, evaluation: Evaluation) -> None:
        """Takes a frame, if the evaluation's own environment is being recorded and is still in its first episode."""
        if self._in_place is None or evaluation.outcomes or evaluation.lost:
            return
        environment, clip = self._in_place
        try:
            require_render_mode(environment.metadata, "rgb_array", self._config.env.id)
            if evaluation.is_playing:
                clip.add_step(environment.render_unnoticed)
        except (Exception, SystemExit) as error:  # noqa: BLE001 (the evaluation goes on without a video)
            self._fail_with(error)

    def finish(self) -> Future[bytes] | None:
        """Gives the job's video, which may still be in the making. It is empty if the recording fails."""
        if self._in_place:
            _, clip = self._in_place
            self._in_place = None
            self._video = Future()
            self._deliver(clip.encode, self._video)
        return self._video

    def abandon(self) -> None:
        """Stops work on the current video."""
        self._video = None
        self._in_place = None

    def fail(self, cause: str) -> None:
        """Gives up recording for good, and says why."""
        self.abandon()
        if not self._has_failed:
            self._has_failed = True
            self._warn(f"evaluations go on without a video: {cause}")

    def close(self) -> None:
        """Ends the process that renders. One that hangs is left to end with this process."""
        self.abandon()
        if self._camera_in_use.acquire(timeout=_FAREWELL_SECONDS):
            self._close_camera()
            self._camera_in_use.release()

    def _play_again(self, job: pb.EvaluationJob, policy: ExportedPolicy, video: Future[bytes]) -> None:
        with self._camera_in_use:
            self._deliver(lambda: self._record(job, policy, video), video)
            if self._has_failed:
                self._close_camera()

    def _record(self, job: pb.EvaluationJob, policy: ExportedPolicy, video: Future[bytes]) -> bytes:
        if video is not self._video:
            return b""
        config = self._config
        env = config.evaluation_task(job.lesson).env
        camera = self._camera = self._camera or Camera(env, config.evaluation.max_steps)
        clip = Clip(camera.render_fps, env.abilities.action_repeat)
        sample = bool(config.evaluation.sample)
        episode = Evaluation(camera.environment, OnnxRuntime(policy), config, 1, job.seed, sample, job.lesson)
        while video is self._video and not clip.is_full:
            if episode.is_playing or episode.done:
                clip.add_step(camera.render, is_last=episode.done)
            if episode.done:
                break
            if episode.advance().problems:  # the environment's own fault, which need not come again
                self._close_camera()
                break
        return clip.encode() if video is self._video else b""

    def _deliver(self, make: Callable[[], bytes], video: Future[bytes]) -> None:
        try:
            made = make()
        except Exception as error:  # noqa: BLE001 (the evaluation goes on without a video)
            self._fail_with(error)
            made = b""
        video.set_result(made)

    def _fail_with(self, error: BaseException) -> None:
        log.debug("the recording failed", exc_info=error)
        self.fail(str(error) if isinstance(error, CoveyError) else describe_error(error))

    def _close_camera(self) -> None:
        camera = self._camera
        self._camera = None
        if camera:
            camera.close()
