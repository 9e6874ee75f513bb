"""What an actor runs its policy on, as its flags and the config choose."""

import pytest
from harness import entry, refusal

from common.policy.runtime import import_onnxruntime


def test_an_actor_without_cuda_says_so_and_its_flags_let_it_collect_and_evaluate_on_threads(cluster):
    if "CUDAExecutionProvider" in import_onnxruntime().get_available_providers():
        pytest.skip("needs an onnxruntime without CUDA")
    cluster.evolver(overrides={"actor.device": "cuda"})
    refused = cluster.worker("actor", env={"COVEY_DEVICE": "cpu"})  # that variable is the learner's
    cluster.worker("replay-server")
    cluster.worker("learner")
    assert refused.wait(60) == 2
    (error,) = [line for line in cluster.log(refused).splitlines() if line.startswith("error:")]
    assert "onnxruntime-gpu" in error
    assert "Traceback" not in cluster.log(refused)

    actor = cluster.worker("actor", "--device", "cpu", "--threads", 2)
    status = cluster.until(lambda status: status["run"]["eval_return"] is not None and status["run"]["updates"])
    assert entry(status, actor)["counters"]["steps"]
    assert "cpu or cuda" in refusal("actor", "--device", "cuda:1")
