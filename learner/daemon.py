"""The learner's process: joins the run, checks its copies of the user's files, and starts the training loop."""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

import torch

from common.config import Config
from common.errors import InputError, RunError
from common.process.lifecycle import Lifecycle
from common.process.resources import keep_freed_memory
from common.rpc.evolver_client import EvolverClient
from common.rpc.options import WorkerOptions
from common.runs.allow_list import restrict_files
from common.runs.user_files import Part, UserFiles, named_files
from common.v1 import evolver_pb2 as pb
from learner.assembly import UserCode
from learner.service import serving_in_background
from learner.training.loop import TrainingLoop
from learner.update.devices import choose_device, use_deterministic_kernels
from learner.update.ranks import Ranks, follow, under_torchrun

_BEAT_SECONDS = 0.5


def run(
    life: Lifecycle,
    options: WorkerOptions,
    device_name: str = "auto",
    network_file: Path | None = None,
    algorithm_file: Path | None = None,
    allow: Sequence[str] = (),
) -> None:
    """Serves and trains until the run ends. The files are this machine's copies of those that the config names."""
    given: dict[Part, Path | None] = {"network": network_file, "algorithm": algorithm_file}
    copies = {part: path for part, path in given.items() if path}
    device = choose_device(device_name)
    if device.index is not None:
        torch.cuda.set_device(device)  # where streams and graphs are made
    keep_freed_memory()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Adam's decaying moments otherwise slow a CPU several times over
    ranks = Ranks(device) if under_torchrun() else None
    if ranks and ranks.rank:
        follow(ranks, copies)
        return
    incarnation = uuid.uuid4().hex
    with serving_in_background(options, incarnation) as (service, port):
        registration = pb.RegisterRequest(
            role=pb.ROLE_LEARNER, incarnation=incarnation, address=options.advertised(port)
        )
        with EvolverClient(life, options, registration, _BEAT_SECONDS) as evolver:
            if evolver.wait_for_welcome():
                config = evolver.config()
                restrict_files(config, allow, copies)
                _check_files(config, copies, evolver.welcome)
                if config.deterministic and device.type == "cuda":
                    use_deterministic_kernels()
                code_of = cache(lambda policy: UserCode(config.for_policy(policy), copies))
                if not config.is_game:
                    code_of("")  # now, while the actors are still starting
                # The evolver replaces a spec that was never trained on, and in a game may give it another policy.
                while orders := _wait_for_work(life, evolver, config):
                    policy = orders.learner.policy
                    own = config.for_policy(policy)
                    service.publishes_every_version = own.needs.on_policy or own.deterministic
                    loop = TrainingLoop(
                        life, evolver, service, own, orders.spec_json, code_of(policy), ranks or device, policy
                    )
                    with closing(loop):
                        loop.work(options.state_dir)
                    if ranks and evolver.running():
                        raise RunError("the spec or the policy has changed; start this learner's ranks again")
    if ranks:
        ranks.dismiss()


def _wait_for_work(life: Lifecycle, evolver: EvolverClient, config: Config) -> pb.Orders | None:
    """Gives the first orders that say what to build, or None if the process is stopped first."""
    while evolver.running():
        orders = evolver.orders
        if orders.spec_json and (orders.learner.policy or not config.is_game):
            return orders
        life.wait()
    return None


def _check_files(config: Config, copies: Mapping[Part, Path], welcome: pb.RegisterReply) -> None:
    """Code never crosses the wire, so each learner reads its own copy, which must be the run's."""
    digests = {"network": welcome.network_digest, "algorithm": welcome.algorithm_digest}
    for part, named in named_files(config).items():
        path = copies.get(part, named)
        try:
            files = UserFiles.read(path, part)
        except InputError as error:
            raise InputError(f"{error}; give a copy with --{part}-file") from None
        if not files.matches(digests[part]):
            raise InputError(
                f"{path} differs from the run's {part} file, or a module that it imports does; copy the run's "
                f"{part}.py, with its {part}-modules folder if it has one, and give it with --{part}-file"
            )
