"""The update on a GPU, against the same update on the CPU."""

import numpy as np
import pytest
import torch
from offline import EVERY_AUXILIARY, Offline

from learner.training.member import Member
from learner.update.compiling.compiler import Compiler

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

# These draw no random numbers, which differ between devices.
DETERMINISTIC = {
    "sac": ("Recall", {"network__memory": "lstm", "replay__sampler": "proportional"}),
    "dqn": ("Constant", {"env__kwargs__discrete": True, "algorithm__target_every": 2}),
    "ddpg": ("Reach", {"network__memory": "gru", "algorithm__max_gradient_norm": 1}),
    "d4pg": ("Reach", {"algorithm__critics": 2}),
    "a2c": ("Recall", {"algorithm__optimizer": "rmsprop"}),
    "impala": ("Recall", {"network__memory": "gru"}),
}
CASES = {
    **DETERMINISTIC,
    "ppo": ("Masked", {}),
    "apex_sac": ("Masked", {"algorithm__critics": 3, "algorithm__anneal_updates": 10}),
    "sac with vtrace": ("Masked", {"algorithm__correction": "vtrace"}),
    "sac with auxiliaries": ("Lamp", EVERY_AUXILIARY),
}


def collected(case, **overrides):
    toy, settings = CASES[case]
    return Offline(toy, algorithm__name=case.split()[0], **settings, **overrides).collect()


def on_gpu(offline):
    return Member(offline.config, offline.spec, offline.code, torch.device("cuda"))


@pytest.fixture(autouse=True)
def _full_precision(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


@pytest.mark.parametrize("case", DETERMINISTIC)
def test_a_checkpoint_from_the_cpu_gets_the_same_gradients_on_a_gpu(case):
    offline = collected(case)
    member, batch = on_gpu(offline), offline.batches()
    member.restore(offline.member.checkpoint(), weights_only=False)
    offline.engine.update(batch)
    member.engine.update(batch)
    found, expected = member.engine.state(), offline.engine.state()
    moments = [name for name in expected if name.endswith("/square")]
    assert any(expected[name].any() for name in moments)
    for name in moments:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-3 * expected[name].max() + 1e-12, err_msg=name)
    offline.member.restore(member.checkpoint(), weights_only=False)
    np.testing.assert_equal(offline.member.policy().variables, member.policy().variables)


@pytest.mark.parametrize("case", CASES)
def test_graphed_and_eager_updates_agree_through_a_mutation_and_a_resume(case):
    offline = collected(case, learner__compile="auto")
    member, batch = on_gpu(offline), offline.batches()
    start = member.checkpoint()

    def train():
        member.begin_term(1, offline.config, start)
        for number in range(8):
            if number == 6:
                member.engine.algorithm.hyperparameters.change_to(
                    offline.config.with_hyperparameters({"algorithm.gamma": 0.5})
                )
            report = member.engine.update(batch)
        return report.replay_updates | {
            name: each for name, each in member.engine.state().items() if "random" not in name
        }

    eager = train()
    Compiler(member.engine, offline.code)
    assert member.engine.faster_step
    for graphed in (train(), train()):
        for name, expected in eager.items():
            np.testing.assert_allclose(graphed[name], expected, rtol=1e-3, atol=1e-3, err_msg=name)


@pytest.mark.parametrize("compiling", ["never", "always"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_it_learns_a_known_value(precision, compiling):
    settings = {"algorithm__gamma": 0.9, "algorithm__tau": 0.2, "algorithm__learning_rate": 0.01}
    offline = Offline(
        "Constant", algorithm__name="ddpg", learner__precision=precision, learner__compile=compiling, **settings
    ).collect(100)
    offline.engine = on_gpu(offline).engine
    Compiler(offline.engine, offline.code)
    assert offline.train(400).metrics["q"].item() == pytest.approx(10, abs=0.5)
