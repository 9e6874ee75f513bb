"""Atari's frame stacks through a replay server: memory, bytes on the wire and rates, packed against plain."""

import argparse
import importlib.util
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice

import numpy as np
import psutil
from gymnasium import spaces

from actor.environments.gymnasium.spaces import describe
from benchmarks.harness import cluster, show, show_ratio
from common.data import codec
from common.data.chunks import RUNNING, TERMINATED, Chunks
from common.data.codec import Array
from common.data.packing import Packer, Unpacker
from common.data.sizes import MAX_MESSAGE_BYTES
from common.process.lifecycle import Lifecycle
from common.rpc.auth import Security
from common.rpc.channels import open_channel
from common.rpc.evolver_client import EvolverClient
from common.rpc.options import WorkerOptions
from common.rpc.outbox import Outbox
from common.v1 import data_pb2, evolver_pb2, replay_pb2
from common.v1.replay_pb2_grpc import ReplayStub
from learner.data.tensors import to_tensors

STEPS = 10**6
SECONDS = 0.7
REPEATS = 3
_GAME = "seaquest"
_COPIES = 16
_EPISODE_STEPS = 256
_CHUNK_STEPS = 4
_STACK = 4
_SIDE = 84
_BATCH = 32
_BATCHES = 4
_N_STEP = 3
_FORMS = {
    "plain": None,
    "frames": data_pb2.COMPRESSION_NONE,
    "frames, compressed": data_pb2.COMPRESSION_NEAR,
}


def main(_: argparse.Namespace) -> None:
    """Fills a table with a million steps, and then compares the forms in which stacks can travel."""
    source, frames = recorded_frames()
    print(f"Stacks of {_STACK} x {_SIDE} x {_SIDE} from {source}")
    with replay_server(frames, STEPS) as (client, server):
        client.fill(STEPS + _COPIES * _EPISODE_STEPS)
        resident = show(f"a server's memory, {STEPS:,} steps", [server.memory_info().rss / 2**20], "MiB")
        show_ratio("less than their whole stacks", STEPS * _STACK * _SIDE**2 / 2**20 / resident)
        show_ratio("room in 8 GiB", 8 * 1024 / resident, floor=1)
        for title, measure in (
            (f"Inserts, {_COPIES} copies and {_CHUNK_STEPS} steps to a message", client.insert),
            (f"Samples as tensors, n_step {_N_STEP}, {_BATCHES} batches of {_BATCH} to a message", client.sample),
        ):
            print(title)
            medians = {}
            for name, compression in _FORMS.items():
                rates, sizes = zip(*(measure(compression) for _ in range(REPEATS)), strict=True)
                medians[name] = (show(name, rates, "/s"), show("  on the wire", sizes, "bytes each"))
                if compression is not None:
                    show_ratio("  faster than plain", medians[name][0] / medians["plain"][0])
                    show_ratio("  smaller than plain", medians["plain"][1] / medians[name][1])


def recorded_frames() -> tuple[str, Array]:
    """Returns their source, and an episode's frames for each copy, as [copies, steps + 1, height, width].

    Each has its number in a corner, so that a screen that stands still saves nothing.
    """
    random = np.random.default_rng(0)
    shape = (_COPIES, _EPISODE_STEPS + 1, _SIDE, _SIDE)
    source = "noise, since ale-py is not installed"
    frames = random.integers(256, size=shape, dtype=np.uint8)
    if importlib.util.find_spec("ale_py"):
        source = f"random play of {_GAME}"
        games = importlib.import_module("ale_py.vector_env").AtariVectorEnv(_GAME, num_envs=_COPIES)
        games.reset(seed=0)
        for step in range(shape[1]):
            frames[:, step] = games.step(random.integers(games.single_action_space.n, size=_COPIES))[0][:, -1]
        games.close()
    frames[:, :, 0, :2] = np.arange(_COPIES * shape[1], dtype=np.uint16).view(np.uint8).reshape(*shape[:2], 2)
    return source, frames


class PixelClient:
    """Writes as an actor does and reads as a learner does, with two messages in flight."""

    def __init__(self, replay: ReplayStub, frames: Array) -> None:
        self._replay = replay
        self._sequence = 0
        self._episodes = 0
        rows = np.maximum(0, np.arange(_EPISODE_STEPS + 1)[:, None] + np.arange(1 - _STACK, 1))
        self._stacks = [
            frames[:, rows[step : step + _CHUNK_STEPS + 1]].reshape(-1, _STACK, _SIDE, _SIDE)
            for step in range(0, _EPISODE_STEPS, _CHUNK_STEPS)
        ]

    def fill(self, steps: int) -> None:
        """Inserts that many steps. It packs one round of episodes, and sends it over and over under new numbers."""
        recorded = list(islice(self._requests(data_pb2.COMPRESSION_NEAR), len(self._stacks)))

        def repeated() -> Iterator[replay_pb2.InsertRequest]:
            for _ in range(-(-steps // (_COPIES * _EPISODE_STEPS))):
                episodes = self._new_episodes().tobytes()
                for request in recorded:
                    request.columns["episode"].data = episodes
                    yield request

        self._send(repeated(), seconds=np.inf)

    def insert(self, compression: "data_pb2.Compression.ValueType | None") -> tuple[float, float]:
        """Returns the steps inserted each second, packing included, and the bytes sent for each."""
        return self._send(self._requests(compression), SECONDS)

    def sample(self, compression: "data_pb2.Compression.ValueType | None") -> tuple[float, float]:
        """Returns the windows that become tensors each second, and the bytes received for each."""
        request = replay_pb2.SampleRequest(epoch=1, batches=_BATCHES)
        if compression is not None:
            request.takes_packed = True
            request.compression = compression
            request.bootstrap_steps = _N_STEP
        outbox: Outbox[replay_pb2.SampleRequest] = Outbox()
        for _ in range(2):
            outbox.send(request)
        unpacker = Unpacker(MAX_MESSAGE_BYTES)
        started = time.perf_counter()
        windows = 0
        size = 0
        for reply in self._replay.Sample(iter(outbox)):
            windows += to_tensors(unpacker.decode(reply.columns, reply.packed))["key"].numel()
            size = size or reply.ByteSize()  # of one reply, since finding it takes a copy
            if time.perf_counter() - started < SECONDS:
                outbox.send(request)
            else:
                outbox.close()
        return windows / (time.perf_counter() - started), size / (_BATCHES * _BATCH)

    def _new_episodes(self) -> Array:
        self._episodes += _COPIES
        return np.arange(self._episodes - _COPIES, self._episodes, dtype=np.int64)

    def _requests(self, compression: "data_pb2.Compression.ValueType | None") -> Iterator[replay_pb2.InsertRequest]:
        packer = None if compression is None else Packer(compression)
        steps = _COPIES * _CHUNK_STEPS
        taken = {"reward": np.zeros(steps, np.float32), "discrete": np.zeros((steps, 1), np.int32)}
        while True:
            episodes = self._new_episodes()
            for part, stacks in enumerate(self._stacks):
                chunks = Chunks(
                    episode=episodes,
                    first_step=np.full(_COPIES, part * _CHUNK_STEPS, np.int64),
                    length=np.full(_COPIES, _CHUNK_STEPS, np.int32),
                    ending=np.full(_COPIES, TERMINATED if stacks is self._stacks[-1] else RUNNING, np.int8),
                    columns=taken | {"observation": stacks},
                )
                request = replay_pb2.InsertRequest(writer="benchmark")
                if packer:
                    packer.encode(chunks.flattened(), request.columns, request.packed, continued=chunks.continued_rows)
                else:
                    codec.encode(chunks.flattened(), request.columns)
                yield request

    def _send(self, requests: Iterator[replay_pb2.InsertRequest], seconds: float) -> tuple[float, float]:
        outbox: Outbox[replay_pb2.InsertRequest] = Outbox()
        replies = self._replay.Insert(iter(outbox))
        started = time.perf_counter()
        sizes = []
        count = 0
        for count, request in enumerate(requests, start=1):
            self._sequence += 1
            request.sequence = self._sequence
            if count % 15 == 2:  # of a few, since finding it takes a copy
                sizes.append(request.ByteSize())
            if count > 2:
                next(replies)
            outbox.send(request)
            if time.perf_counter() - started > seconds and sizes:
                break
        outbox.close()
        deque(replies, maxlen=0)
        steps = _COPIES * _CHUNK_STEPS
        return count * steps / (time.perf_counter() - started), float(np.mean(sizes)) / steps


@contextmanager
def replay_server(frames: Array, capacity: int) -> Iterator[tuple[PixelClient, psutil.Process]]:
    """Starts a replay server for stacks of these frames, and yields a client of it and its process."""
    overrides = {
        "algorithm": {"name": "dqn", "batch_size": _BATCH, "n_step": _N_STEP},
        "replay": {"capacity": capacity, "samples_per_insert": None},
    }
    spec = describe(spaces.Box(0, 255, (_STACK, _SIDE, _SIDE), np.uint8), spaces.Discrete(18))
    with cluster("CartPole-v1", overrides) as running, ExitStack() as cleanup:
        server = running.start("replay")
        life = Lifecycle()
        registration = evolver_pb2.RegisterRequest(role=evolver_pb2.ROLE_LEARNER, address="127.0.0.1:1")
        evolver = cleanup.enter_context(
            EvolverClient(life, WorkerOptions(running.address), registration, beat_seconds=1)
        )
        evolver.wait_for_welcome()
        declared = evolver_pb2.DeclareSpecRequest(incarnation=evolver.incarnation, spec_json=spec.to_json())
        evolver.stub.DeclareSpec(declared)
        while not evolver.orders.learner.shards:
            life.wait()
        channel = cleanup.enter_context(open_channel(evolver.orders.learner.shards[0].server.address, Security()))
        yield PixelClient(ReplayStub(channel), frames), psutil.Process(server.process.pid)
