"""What every algorithm must do."""

from pathlib import Path

import numpy as np
import pytest
import torch
from offline import Offline

from common.config.algorithms import ALGORITHMS
from common.policy.runtime import OnnxRuntime
from common.runs.checkpoint import Checkpoint
from common.runs.directory import RunDirectory
from evolver.population.evolution import ExploitStep
from learner.export.deploy import load_deployed, to_onnx
from learner.export.graph import ActingStep

pytestmark = pytest.mark.parametrize("name", ALGORITHMS)

# For each kind of action: a task, and a return that only a policy that has learned it gets.
TASKS = {
    "any": ("Masked", {}, 0.75),
    "discrete": ("Masked", {"env__kwargs__hybrid": False}, 0.9),
    "continuous": ("Reach", {}, -0.8),
}


def offline(name, **overrides):
    toy, settings, _ = TASKS[ALGORITHMS[name].actions]
    return Offline(toy, algorithm__name=name, **settings, **overrides).collect()


def test_it_learns_a_tiny_task(name):
    learner, target = offline(name, algorithm__gamma=0.5), TASKS[ALGORITHMS[name].actions][2]
    assert learner.score() < target
    for _ in range(15):
        learner.train(100, collecting=3)
        if learner.score() > target:
            return
    pytest.fail(f"the return is still {learner.score()}")


@pytest.mark.parametrize("also_terminates", [False, True])
def test_it_bootstraps_through_a_time_limit_but_not_through_a_termination(name, also_terminates):
    if ALGORITHMS[name].only_imitates:
        pytest.skip("it estimates no values")
    fields = ALGORITHMS[name].model_fields
    settings = {"gamma": 0.9, "learning_rate": 0.01, "tau": 0.2, "n_step": 5, "trace_lambda": 1, "entropy_weight": 0}
    settings |= {"initial_temperature": 1e-9, "temperature_learning_rate": 1e-9}
    settings |= {"sequence_length": 5, "rollout_steps": 40, "batch_size": 8} if "rollout_steps" in fields else {}
    learner = Offline(
        "Constant",
        env__kwargs={"also_terminates": also_terminates, "discrete": ALGORITHMS[name].actions == "discrete"},
        algorithm__name=name,
        **{f"algorithm__{key}": value for key, value in settings.items() if key in fields},
    )
    metrics = learner.collect(100).train(300).metrics
    value = metrics["value" if "value" in metrics else "q"]
    # With termination it is a mean over the steps left: 2.6 by whole returns, and at most 1 / (1 - 0.9 * 0.8).
    assert 2 < value < 4 if also_terminates else value == pytest.approx(10, abs=0.5)


@pytest.mark.parametrize("memory", ["none", "lstm"])
def test_it_resumes_exactly(name, memory):
    learner = offline(name, network__memory=memory)
    learner.train(10)
    Path("half.safetensors").write_bytes(learner.member.checkpoint().to_bytes())
    batches = [learner.batches(3) for _ in range(2)]
    finals = []
    for member in (learner.member, None):
        if member is None:
            member = learner.new_member(number=1)
            member.restore(Checkpoint.read(Path("half.safetensors")), weights_only=False)
        for each in batches:
            member.engine.update(each)
        finals.append(member.checkpoint().state)
    np.testing.assert_equal(*finals)


@pytest.mark.parametrize("memory", ["none", "gru"])
def test_what_it_exports_acts_as_it_does(name, memory):
    learner = offline(name, network__memory=memory)
    learner.train(10)
    acting = ActingStep(learner.algorithm)
    inputs = acting.dummy_inputs(7, np.random.default_rng(0))
    exported = OnnxRuntime(learner.member.policy()).run(inputs)
    for output, expected in acting.run(inputs).items():
        np.testing.assert_allclose(exported[output], expected, atol=1e-4, err_msg=output)
    assert to_onnx(load_deployed(learner.member.checkpoint(), None, unity=False))


def test_it_adopts_a_donors_state_and_keeps_its_own_mutated_rate(name, tmp_path):
    donor, directory = offline(name), RunDirectory(tmp_path)
    donor.train(10)
    directory.checkpoints.mkdir()
    parent, settings = directory.new_checkpoint(1, 0, 0), {"algorithm.learning_rate": 8e-4}
    parent.path.write_bytes(donor.member.checkpoint().to_bytes())
    ExploitStep(1, "replaced", settings, [parent], updates=77, seed=0).write(tmp_path / "child", donor.config)
    heir = donor.new_member(number=1)
    heir.begin_term(2, donor.config.with_hyperparameters(settings), Checkpoint.read(tmp_path / "child"))
    given, taken = donor.engine.state(), heir.engine.state()
    for key in (key for key in given if key.startswith(("networks/", "optimiser/"))):
        np.testing.assert_array_equal(taken[key], given[key], key)
    assert (heir.version, heir.engine.algorithm.hyperparameters["learning_rate"]) == ((2, 77), torch.tensor(8e-4))
