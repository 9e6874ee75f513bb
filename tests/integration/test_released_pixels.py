"""Frame stacks between today's workers and those of release 0.1, which know only whole arrays."""

import pytest
from test_released_workers import old_worker, release  # noqa: F401 (they are fixtures)

STACKED = {
    "env.kwargs": {"shape": [16, 16, 3], "length": 4},
    "env.wrappers": [{"name": "FrameStackObservation", "kwargs": {"stack_size": 2}}],
    "stop.return": 3,  # a blind policy gets 1
}


@pytest.mark.long
@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
@pytest.mark.parametrize("old", [None, "actor", "replay", "learner"])
def test_a_policy_learns_from_stacks_whichever_role_is_of_the_release(cluster, old_worker, old, algorithm):  # noqa: F811
    own = {"replay.samples_per_insert": 16, "algorithm.gamma": 0.3} if algorithm == "dqn" else {"algorithm.gamma": 0.3}
    evolver = cluster.evolver("toys:Picture-v0", STACKED | own | {"algorithm.name": algorithm})
    for role in ("actor", "replay", "learner"):
        if role == old:
            old_worker(role)
        else:
            cluster.worker("replay-server" if role == "replay" else role)
    assert evolver.wait(150) == 0
    assert cluster.summary()["status"] == "solved"
    assert not any("Traceback" in cluster.log(process) for process in cluster.processes)
