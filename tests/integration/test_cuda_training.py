"""A learner on a GPU, through the real daemons."""

import gymnasium
import pytest
import torch
from harness import play
from offline import small

import covey

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize(
    ("name", "toy", "target", "overrides"),
    [
        ("sac", "Masked", 0.85, {"replay.sampler": "proportional", "learner.compile": "auto"}),
        ("sac", "Lamp", 0.85, {"prediction.observation": True, "learner.precision": "bfloat16"}),
        ("a2c", "Recall", 0.95, {"network.memory": "gru", "actor.inference": "central"}),
        ("ppo", "Reach", -0.6, {"algorithm.gamma": 0.5, "learner.compile": "always", "actor.inference": "central"}),
    ],
)
def test_it_learns_and_then_resumes_on_the_cpu(name, toy, target, overrides, tmp_path):
    limits = {"stop.return": target, "stop.env_steps": 150_000, "evaluation.every_steps": 1000}
    first = covey.train(f"toys:{toy}-v0", "run", small(name) | limits | overrides, device="cuda")
    assert first.status == "solved"
    assert "on cuda" in (tmp_path / "run/logs/learner-0.log").read_text()
    assert play(covey.load_policy("run"), gymnasium.make(f"{toy}-v0"), 200) >= target - 0.1

    further = {"stop.return": None, "stop.updates": first.updates + 20, "learner.compile": "never"}
    assert covey.train(None, "run", further, resume=True, device="cpu").updates == first.updates + 20
