"""Actors that make a real actor's calls, over its four connections, but play no environment and run no policy."""

import asyncio
import random
import time
import uuid
from collections import Counter
from collections.abc import Coroutine
from typing import Any

import grpc
import numpy as np

from common.config import Config
from common.data import codec
from common.data.chunks import RUNNING, TRUNCATED, Chunks
from common.data.layout import Layout
from common.data.spec import EnvSpec
from common.policy.transfer import Download
from common.rpc.auth import Security
from common.rpc.channels import PROTOCOL, open_async_channel
from common.v1 import data_pb2, learner_pb2, replay_pb2
from common.v1 import evolver_pb2 as pb
from common.v1.evolver_pb2_grpc import EvolverStub
from common.v1.learner_pb2_grpc import LearnerStub
from common.v1.replay_pb2_grpc import ReplayStub

MESSAGE_STEPS = 64
_COPIES = 8
_COUNTERS = ("steps", "policy_changes", "policy_lag_total")
_GAUGES = ("unsent_steps", "pull_seconds", "noise", "policy_epoch", "policy_update")


def insert_request(config: Config, spec: EnvSpec) -> replay_pb2.InsertRequest:
    """Makes a message of random steps, which each actor sends again and again under new numbers."""
    layout = Layout.of(config, spec)
    length = MESSAGE_STEPS // _COPIES
    generator = np.random.default_rng(0)
    columns = {}
    for name, column in layout.columns.items():
        rows = length + 1 if name in layout.per_observation else length
        columns[name] = generator.random((_COPIES * rows, *column.shape), np.float32)
    endings = np.full(_COPIES, RUNNING, np.int8)
    endings[0] = TRUNCATED
    chunks = Chunks(
        np.arange(_COPIES), np.zeros(_COPIES, np.int64), np.full(_COPIES, length, np.int32), endings, columns
    )
    request = replay_pb2.InsertRequest()
    codec.encode(chunks.flattened(), request.columns)
    return request


class SimulatedActor:
    """One actor. `done` counts its finished calls by kind. Any call that fails raises, since none should."""

    def __init__(self, evolver: str, spec: EnvSpec, tasks: asyncio.TaskGroup) -> None:
        self.done: Counter[str] = Counter()
        self._evolver = evolver
        self._spec = spec
        self._tasks = tasks
        self._running: list[asyncio.Task[None]] = []
        self._name = uuid.uuid4().hex
        self._channels: list[grpc.aio.Channel] = []
        self._work = pb.ActorWork()
        self._is_placed = asyncio.Event()
        self._policy = data_pb2.Policy()

    async def join(self) -> None:
        """Registers, declares its spec, beats from then on, and connects to its replay server and its learner."""
        control: Any = EvolverStub(self._open(self._evolver))
        bulk: Any = EvolverStub(self._open(self._evolver))
        registration = pb.RegisterRequest(
            protocol=PROTOCOL, role=pb.ROLE_ACTOR, incarnation=self._name, host="simulated", config_revision=3
        )
        await control.Register(registration)
        self._spawn(self._attend(control))
        await bulk.DeclareSpec(pb.DeclareSpecRequest(incarnation=self._name, spec_json=self._spec.to_json()))
        await self._is_placed.wait()
        replay: Any = ReplayStub(self._open(self._work.shard.server.address))
        self._inserts = replay.Insert()
        self._learner: Any = LearnerStub(self._open(self._work.learner.address))
        await self.pull()

    async def insert(self, template: replay_pb2.InsertRequest) -> None:
        """Sends one message, and waits for its acknowledgement."""
        request = replay_pb2.InsertRequest(
            table=self._work.shard.table,
            writer=self._name,
            actor=self._name,
            sequence=self.done["insert"] + 1,
            member=self._work.member,
            version=self._policy.version,
        )
        request.MergeFrom(template)
        await self._inserts.write(request)
        await self._inserts.read()
        self.done["insert"] += 1

    async def pull(self, only_newer: bool = False) -> None:
        """Pulls the policy's variables. Unless `only_newer`, it asks as if it held no version."""
        request = learner_pb2.PullPolicyRequest(
            graph_digest=self._policy.graph_digest, version=self._policy.version if only_newer else None
        )
        if policy := Download().receive([piece async for piece in self._learner.StreamPolicy(request)]):
            self._policy = data_pb2.Policy(version=policy.version, graph_digest=policy.graph_digest)
            self.done["pull"] += 1

    def act(self, template: replay_pb2.InsertRequest, pull_seconds: float) -> None:
        """From now on, inserts once a second as far as replay allows, and pulls as a real actor would."""

        async def keep_inserting() -> None:
            await asyncio.sleep(random.random())
            while True:
                await asyncio.gather(self.insert(template), asyncio.sleep(1))

        async def keep_pulling() -> None:
            await asyncio.sleep(random.random() * pull_seconds * max(1, self._work.pull_slowdown))
            while True:
                await self.pull(only_newer=True)
                await asyncio.sleep(pull_seconds * max(1, self._work.pull_slowdown))

        self._spawn(keep_inserting())
        self._spawn(keep_pulling())

    def halt(self) -> None:
        """Cancels its calls."""
        for task in self._running:
            task.cancel()

    async def close(self) -> None:
        """Closes its connections."""
        for channel in self._channels:
            await channel.close()

    def _open(self, address: str) -> grpc.aio.Channel:
        self._channels.append(open_async_channel(address, Security()))
        return self._channels[-1]

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._running.append(self._tasks.create_task(work))

    async def _attend(self, control: Any) -> None:
        call = control.Attend()
        self._spawn(self._keep_beating(call))
        async for orders in call:
            self._work = orders.actor
            self.done["orders"] += 1
            if orders.actor.HasField("shard") and orders.actor.HasField("learner"):
                self._is_placed.set()

    async def _keep_beating(self, call: Any) -> None:
        while True:
            due = time.monotonic() + 1
            beat = pb.Heartbeat(
                incarnation=self._name,
                counters=dict.fromkeys(_COUNTERS, self.done["insert"] * MESSAGE_STEPS),
                gauges=dict.fromkeys(_GAUGES, 1),
                episodes=pb.Episodes(returns=[1.0], lengths=[MESSAGE_STEPS]),
            )
            await call.write(beat)
            self.done["heartbeat"] += 1
            await asyncio.sleep(due - time.monotonic())
