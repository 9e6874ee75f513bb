import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.numpy
from harness import entry
from offline import Offline

SETTINGS = {
    "algorithm__name": "dqn",  # it draws no noise, which would differ between ranks
    "algorithm__batch_size": 33,
    "algorithm__sequence_length": 3,
    "algorithm__max_gradient_norm": 0.1,
    "network__memory": "gru",
    "replay__sampler": "proportional",
}
SCRIPT = f"""
import safetensors.numpy, torch
from learner.training.member import Member
from learner.update.ranks import Ranks, follow
from offline import Offline
ranks = Ranks(torch.device("cpu"))
if ranks.rank:
    follow(ranks, None)
else:
    offline = Offline("Recall", **{SETTINGS}).collect()
    engine = Member(offline.config, offline.spec, offline.code, ranks).engine
    engine.update(offline.batches(2))
    safetensors.numpy.save_file(engine.update(offline.batches(3)).replay_updates | engine.state(), "shared.safetensors")
    ranks.dismiss()
"""


def torchrun(cluster, restarts):
    address = ["--master-addr", "127.0.0.1", "--master-port", str(cluster.reserve_port())]
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--max-restarts",
        str(restarts),
        *address,
    ]


def test_two_ranks_make_the_update_of_one_process_on_the_joined_batch(cluster):
    Path("script.py").write_text(SCRIPT)
    subprocess.run([*torchrun(cluster, 0), "script.py"], check=True)
    alone = Offline("Recall", **SETTINGS).collect()
    alone.engine.update(alone.batches(2))
    expected, shared = (
        alone.engine.update(alone.batches(3)).replay_updates | alone.engine.state(),
        safetensors.numpy.load_file("shared.safetensors"),
    )
    for name in expected.keys() - {"random/cpu"}:
        np.testing.assert_allclose(shared[name], expected[name], rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.slow
def test_losing_a_rank_restarts_the_group(cluster):
    cluster.evolver()
    for command in ("replay-server", "actor"):
        cluster.worker(command)
    group = cluster.start(
        *torchrun(cluster, 1), "-m", "covey", "learner", "--evolver-port", cluster.port, "--device", "cpu"
    )
    try:
        status = cluster.until_more()
        (follower,) = [rank for rank in psutil.Process(group.pid).children() if not entry(status, rank)]
        follower.kill()
        cluster.until(lambda status: status["members"][0]["learner"] == "learner-1")
        cluster.until_more()
        cluster.client.stop()
        assert group.wait(60) == 0
    finally:
        group.terminate()  # which torchrun passes on to its ranks
        group.wait(60)
