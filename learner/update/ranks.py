"""One member's learner across several processes, under torchrun. Rank 0 alone talks gRPC; the others follow it."""

import json
import os
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from common.config import Config
from common.data.codec import Columns
from common.data.spec import EnvSpec
from common.errors import InputError
from common.runs.user_files import Part
from learner.algorithms.base import Algorithm
from learner.assembly import UserCode, build_algorithm
from learner.data.batch import Tensors
from learner.data.minibatches import Batches
from learner.data.tensors import to_tensors
from learner.update.engine import Engine
from learner.update.step import Result

# A rank that is frozen for this long fails the others, and torchrun restarts the group.
_UPDATE_TIMEOUT = timedelta(seconds=60)
_ORDER = "round/order"  # its name among the columns that a follower is sent


def under_torchrun() -> bool:
    """Says whether this process is one of several ranks."""
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


class Ranks:
    """The group of processes. Messages are JSON and safetensors, since torch's own object collectives pickle."""

    def __init__(self, device: torch.device) -> None:
        if not torch.distributed.is_available():
            raise InputError(
                f"WORLD_SIZE is {os.environ['WORLD_SIZE']}, which asks for a learner on several processes, "
                "but this torch was built without torch.distributed"
            )
        # Such a build has neither of these, and a learner on one process must run on it.
        from torch._C._distributed_c10d import PrefixStore
        from torch.distributed.rendezvous import rendezvous

        self.device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if device.type == "cuda" else device
        store, self.rank, self.size = next(rendezvous("env://"))
        # torchrun keeps its store across restarts, with the addresses of the ranks that died in it.
        store = PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
        # Followers wait here for as long as the run is paused, or short of experience.
        torch.distributed.init_process_group(
            "gloo", store=store, rank=self.rank, world_size=self.size, timeout=timedelta(days=365)
        )
        self.updating = torch.distributed.new_group(
            timeout=_UPDATE_TIMEOUT, backend="nccl" if device.type == "cuda" else "gloo"
        )

    def send(self, rank: int, fields: dict[str, Any], tensors: Tensors | None = None) -> None:
        """Sends one message to a rank."""
        plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in (tensors or {}).items()}
        message = bytearray(json.dumps(fields).encode() + b"\n" + safetensors.torch.save(plain))
        torch.distributed.send(torch.tensor(len(message)), rank)
        torch.distributed.send(torch.frombuffer(message, dtype=torch.uint8), rank)

    def receive(self, rank: int) -> tuple[dict[str, Any], Tensors]:
        """Waits for one message from a rank."""
        torch.distributed.recv(length := torch.tensor(0), rank)
        torch.distributed.recv(message := torch.empty(int(length), dtype=torch.uint8), rank)
        fields, _, tensors = message.numpy().tobytes().partition(b"\n")
        return json.loads(fields), safetensors.torch.load(tensors)

    def dismiss(self) -> None:
        """Tells the followers to exit."""
        for rank in range(1, self.size):
            self.send(rank, {"do": "exit"})


class SharedEngine(Engine):
    """Each rank takes a part of every batch. Gradients are summed by each part's share of the valid steps, so the
    update is the one that a single process would make on the whole batch.
    """

    def __init__(self, algorithm: Algorithm, ranks: Ranks) -> None:
        super().__init__(algorithm, ranks.device)
        if algorithm.needs.batch_size < ranks.size:
            raise InputError(f"algorithm.batch_size must be at least the number of ranks, {ranks.size}")
        self._ranks = ranks
        self._followers_current = False
        self.step.combine = self._combine

    def load_weights(self, state: Columns) -> None:
        """Also has the followers load the state before the next update."""
        super().load_weights(state)
        self._followers_current = False

    def shrink_values(self, ratio: float) -> None:
        """Also has the followers load the changed weights before the next update."""
        super().shrink_values(ratio)
        self._followers_current = False

    def run_steps(self, batches: Batches) -> Result:
        """Updates on this rank's part of the batches. Rank 0 is given them whole, and sends the others their parts."""
        ranks, algorithm = self._ranks, self.algorithm
        if ranks.rank:
            return super().run_steps(batches)
        for rank in range(1, ranks.size):
            if not self._followers_current:
                fields = {"do": "load", "config": algorithm.config.model_dump_json(), "spec": algorithm.spec.to_json()}
                ranks.send(rank, fields, to_tensors(self.state()))
            # Buffers hold the normaliser, which has just seen the whole batch, and the hyperparameters.
            buffers = {f"buffer/{name}": buffer for name, buffer in algorithm.named_buffers()}
            part = batches.part(rank, ranks.size)
            order = {} if part.order is None else {_ORDER: part.order}
            ranks.send(rank, {"do": "update"}, part.columns | order | buffers)
        self._followers_current = True
        metrics, own = super().run_steps(batches.part(0, ranks.size))
        by_rank = [own, *(ranks.receive(rank)[1] for rank in range(1, ranks.size))]
        return Result(metrics, {name: torch.cat([each[name].cpu() for each in by_rank], dim=1) for name in own})

    def ends_round(self, metrics: Tensors) -> bool:
        """Ends the round on every rank if any would end it, since they must all make the same updates."""
        votes = torch.tensor(float(super().ends_round(metrics)), device=self.device)
        torch.distributed.all_reduce(votes, group=self._ranks.updating)
        return bool(votes)

    def _combine(self, gradients: list[Tensor], columns: Tensors) -> None:
        window = self.algorithm.needs.window
        steps = columns["valid"][:, window.burn_in + 1 :][:, : window.trained].sum().float()
        flat = torch.cat([*(gradient.flatten() * steps for gradient in gradients), steps[None]])
        torch.distributed.all_reduce(flat, group=self._ranks.updating)
        for gradient, total in zip(gradients, flat[:-1].split([each.numel() for each in gradients]), strict=True):
            gradient.copy_(total.view_as(gradient) / flat[-1])


def follow(ranks: Ranks, copies: Mapping[Part, Path]) -> None:
    """Does what rank 0 says until it says to exit. This is the whole life of every other rank."""
    engine = None
    while (message := ranks.receive(0))[0]["do"] != "exit":
        fields, tensors = message
        if fields["do"] == "load":
            config = Config.model_validate_json(fields["config"])
            if engine is None:
                algorithm = build_algorithm(config, EnvSpec.from_json(fields["spec"]), UserCode(config, copies))
                engine = SharedEngine(algorithm, ranks)
            engine.load({name: tensor.numpy() for name, tensor in tensors.items()})
            torch.manual_seed(int(torch.randint(2**62, ())) + ranks.rank)
        elif engine:
            for name, buffer in engine.algorithm.named_buffers():
                buffer.copy_(tensors.pop(f"buffer/{name}"))
            columns = {name: column.to(ranks.device) for name, column in tensors.items()}
            order = columns.pop(_ORDER, None)
            _, replay_updates = engine.run_steps(Batches(columns, order))
            ranks.send(0, {}, replay_updates)
