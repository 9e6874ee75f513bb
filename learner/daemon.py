"""The learner's process: follows its orders, training on whatever replay delivers."""

import hashlib
import uuid
from contextlib import closing
from pathlib import Path

import torch

from common.config import Config
from common.errors import InputError
from common.process.lifecycle import Lifecycle
from common.process.resources import keep_freed_memory
from common.rpc.evolver_client import EvolverClient
from common.rpc.options import WorkerOptions
from common.v1 import evolver_pb2 as pb
from learner.service import serving_in_background
from learner.training.loop import (
    Learner,
)
from learner.update.engine import choose_device
from learner.update.ranks import Ranks, follow, under_torchrun

_BEAT_SECONDS = 0.5


def run(life: Lifecycle, options: WorkerOptions, device_name: str = "auto", network_file: Path | None = None) -> None:
    device = choose_device(device_name)
    if device.index is not None:
        torch.cuda.set_device(device)  # where streams and graphs are made
    keep_freed_memory()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Adam's decaying moments otherwise slow a CPU several times over
    ranks = Ranks(device) if under_torchrun() else None
    if ranks and ranks.rank:
        follow(ranks, network_file)
        return
    incarnation = uuid.uuid4().hex
    with serving_in_background(options, incarnation) as (service, port):
        registration = pb.RegisterRequest(
            role=pb.ROLE_LEARNER, incarnation=incarnation, address=options.advertised(port)
        )
        with EvolverClient(life, options, registration, _BEAT_SECONDS) as evolver:
            if evolver.wait_for_welcome():
                config = evolver.config()
                network_file = _own_network_file(config, network_file, evolver.welcome.network_digest)
                if spec := evolver.wait_for_spec():
                    with closing(
                        Learner(life, evolver, service, config, spec, network_file, ranks or device)
                    ) as learner:
                        learner.work()
    if ranks:
        ranks.dismiss()


def _own_network_file(config: Config, given: Path | None, digest: str) -> Path | None:
    """Code never crosses the wire, so each learner reads its own copy, which must be the run's."""
    if config.network.file is None:
        return None
    path = given or Path(config.network.file)
    try:
        found = hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    except OSError as error:
        raise InputError(
            f"cannot read the network file {path}: {error.strerror}; give a copy with --network-file"
        ) from None
    if found != digest:
        raise InputError(
            f"{path} differs from the run's network file; give a copy of its network.py with --network-file"
        )
    return path
