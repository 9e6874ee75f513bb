"""Videos of evaluations, with real environments and rendering processes. test_dashboard.py has a whole run."""

import io
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from harness import wait_for
from PIL import Image, ImageSequence

from actor.environments import open_environment
from actor.evaluation import clip
from actor.evaluation.evaluator import Evaluator
from common.config.loading import load_config
from common.policy.transfer import to_pieces
from common.process.lifecycle import Lifecycle
from common.runs.checkpoint import Checkpoint
from common.v1 import evolver_pb2 as pb

CHECKPOINT = Path(__file__).parents[1] / "stored/0.1/run/checkpoints/best.safetensors"


class Call(list):
    def cancel(self):
        pass


@pytest.fixture
def evaluator():
    """Makes an actor's evaluator for an environment. Its warnings gather in `warnings`."""

    def make(env="filmed:Shade", video=True, **keys):
        settings = {f"env.{key}": value for key, value in keys.items()}
        config = load_config(
            env, settings | {"evaluation.video": video, "evaluation.copies": 1 if keys.get("subprocess") else 2}
        )
        checkpoint = Checkpoint.read(CHECKPOINT, with_state=False)
        policy = checkpoint.policy.to_message().SerializeToString()
        stub = SimpleNamespace(StreamCheckpointPolicy=lambda _: Call(to_pieces(policy)))
        warnings = []
        evolver = SimpleNamespace(stub=stub, report=warnings.append, beat_now=lambda: None)
        only = cleanup.enter_context(closing(open_environment(config.env, 1))) if config.env.one_instance else None
        made = Evaluator(Lifecycle(), evolver, config, checkpoint.description.spec, only and (lambda: only))
        made.warnings = warnings
        return cleanup.enter_context(closing(made))

    with ExitStack() as cleanup:
        yield make


def play(evaluator, number=1):
    job = pb.EvaluationJob(id=number, episodes=3, seed=number)
    wait_for(lambda: evaluator.follow(job))
    while evaluator.advance():
        pass
    return job


def evaluate(evaluator, number=1):
    play(evaluator, number)
    return wait_for(lambda: evaluator.result)


def frames(video):
    return [np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(Image.open(io.BytesIO(video)))]


@pytest.mark.parametrize("one_instance", [False, True])
def test_a_video_changes_no_score(evaluator, one_instance):
    plain = evaluate(evaluator(video=False, one_instance=one_instance))
    Path("instances").unlink()
    filming = evaluator(one_instance=one_instance)
    filmed = evaluate(filming)
    assert (filmed.episodes, plain.video, filming.warnings) == (plain.episodes, b"", [])
    assert frames(filmed.video)[0].shape == (240, 320, 3)
    assert evaluate(filming, 2).video not in (b"", filmed.video)
    assert len(Path("instances").read_text()) == (1 if one_instance else 3)
    assert not filming.follow(pb.EvaluationJob(id=3), may_start=False)
    assert filming.result is None  # so that heartbeats stop carrying the video


@pytest.mark.parametrize("subprocess", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_video_shows_the_first_episode(evaluator, subprocess):
    result = evaluate(evaluator(subprocess=subprocess, kwargs={"draws": False}))
    assert sum(frame.mean() for frame in frames(result.video)) == pytest.approx(result.episodes.returns[0], abs=6)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"env": "filmed:Blind"}, "filmed:Blind cannot be rendered: it takes no render_mode argument"),
        ({"env": "filmed:Blind", "one_instance": True}, "'rgb_array' is not among its render_modes"),
        ({"kwargs": {"fault": "dies"}}, "process ended with status 7"),
        ({"kwargs": {"fault": "raises"}, "one_instance": True}, "RuntimeError: no display"),
        ({"kwargs": {"fault": "blank"}, "one_instance": True}, "but gives NoneType"),
        ({"real_time": True}, "env.real_time"),
        pytest.param({"kwargs": {"fault": "raises"}}, "render() failed: RuntimeError", marks=pytest.mark.slow),
        pytest.param({"kwargs": {"fault": "hangs"}, "step_timeout": 1}, "env.step_timeout", marks=pytest.mark.slow),
    ],
)
def test_a_failure_to_render_costs_one_warning_and_no_score(evaluator, keys, cause):
    failing, plain = evaluator(**keys), evaluator(video=False, **keys)
    for number in (1, 2):
        results = evaluate(failing, number), evaluate(plain, number)
        for result in results:
            assert result.seconds > 0
            result.ClearField("seconds")
        assert results[0] == results[1]
    (warning,) = failing.warnings
    assert warning.startswith("evaluations go on without a video: ")
    assert cause in warning


@pytest.mark.slow
def test_a_run_that_must_end_gets_the_score_without_its_video(evaluator):
    hanging = evaluator(kwargs={"fault": "hangs"}, step_timeout=1)
    job = play(hanging)
    job.cut_short = True
    hanging.follow(job)
    assert (len(hanging.result.episodes.returns), hanging.result.cut_short, hanging.result.video) == (3, False, b"")


def test_a_clip_is_bounded_in_frames_and_bytes(monkeypatch):
    monkeypatch.setattr(clip, "MAX_FRAMES", 8)
    monkeypatch.setattr(clip, "MAX_BYTES", 100_000)
    noise, rendered = np.random.default_rng(0), []
    recording = clip.Clip(render_fps=60)
    for step in range(100):
        recording.add_step(lambda step=step: rendered.append(step) or noise.integers(0, 256, (200, 400, 3), np.uint8))
    assert rendered == list(range(0, 32, 4))
    video = recording.encode()
    assert len(video) <= 100_000
    assert 1 < len(frames(video)) < 8


@pytest.mark.parametrize("rate", [None, 0, "fast", float("nan"), 1e12])
def test_a_clip_takes_odd_frames_and_rates(rate):
    for frame in (np.full((9, 9), 0.5), np.full((9, 9, 4), 127), Image.new("RGB", (900, 1), (127, 127, 127))):
        recording = clip.Clip(rate)
        recording.add_step(lambda frame=frame: frame)
        assert frames(recording.encode())[0].mean() == pytest.approx(127, abs=2)
