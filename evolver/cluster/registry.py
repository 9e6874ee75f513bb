"""Who is in the run. Registration is a lease, which heartbeats renew."""

import math
import re

import grpc
import numpy as np

from common.errors import MessageError
from common.rpc.channels import PROTOCOL
from common.rpc.server import RefusalError
from common.v1 import evolver_pb2 as pb
from evolver.storage.state import Process, Role, RunState

LEASE_SECONDS = 6.0
MAX_PROCESSES = 4096
MAX_NAME = 255
MAX_REPORTED = 256
MAX_EPISODES = 100_000
MAX_PICTURES, MAX_PICTURE_BYTES = 8, 1 << 20
_KEPT_DEPARTED = 256

_ADDRESS = re.compile(
    r"(?!(unix|unix-abstract|vsock|dns|xds|ipv4|ipv6):)([\w.-]{1,253}|\[[\w:.%]{2,60}\]):\d{1,5}", re.ASCII
)
_ROLES: dict[int, Role] = {pb.ROLE_ACTOR: "actor", pb.ROLE_LEARNER: "learner", pb.ROLE_REPLAY: "replay"}


class Registry:
    def __init__(self, state: RunState, seed: int, now: float) -> None:
        self._state, self._seed = state, seed
        # After a restart, those that were alive get a whole lease in which to call again.
        self._deadlines = {key: now + LEASE_SECONDS for key, process in state.processes.items() if process.alive}

    def register(self, request: pb.RegisterRequest, now: float) -> Process:
        _check_registration(request)
        process = self._state.processes.get(request.incarnation) or self._admit(request)
        process.alive, self._deadlines[process.incarnation] = not process.left, now + LEASE_SECONDS
        return process

    def find(self, incarnation: str) -> Process:
        if (process := self._state.processes.get(incarnation)) is None:
            raise RefusalError(grpc.StatusCode.NOT_FOUND, "this process is not registered")
        return process

    def hear(self, beat: pb.Heartbeat, now: float) -> Process:
        _check_heartbeat(beat)
        state, process = self._state, self.find(beat.incarnation)
        for name, total in beat.counters.items():
            if name in state.counters or len(state.counters) < MAX_REPORTED:
                state.counters[name] = state.counters.get(name, 0) + total - process.counters.get(name, 0)
                process.counters[name] = total
        for table in state.shards.get(process.shard, ()):
            added = max(0, beat.inserted.get(table, 0) - process.inserted.get(table, 0))
            state.inserted[table] = state.inserted.get(table, 0) + added
            process.inserted[table] = process.inserted.get(table, 0) + added
        process.gauges = {name: value for name, value in beat.gauges.items() if math.isfinite(value)}
        process.left |= beat.leaving
        process.alive, self._deadlines[process.incarnation] = not process.left, now + LEASE_SECONDS
        return process

    def expire(self, now: float) -> list[Process]:
        """Those whose lease has just run out."""
        overdue = [self._state.processes[key] for key, deadline in self._deadlines.items() if deadline < now]
        silent = [process for process in overdue if process.alive]
        for process in overdue:
            process.alive = False
            del self._deadlines[process.incarnation]
        return silent

    def extend_leases(self, seconds: float) -> None:
        self._deadlines = {key: deadline + seconds for key, deadline in self._deadlines.items()}

    def _admit(self, request: pb.RegisterRequest) -> Process:
        state, role = self._state, _ROLES[request.role]
        departed = [key for key in state.processes if key not in self._deadlines]
        for key in departed[:-_KEPT_DEPARTED]:
            del state.processes[key]
        if len(self._deadlines) >= MAX_PROCESSES:
            raise RefusalError(grpc.StatusCode.RESOURCE_EXHAUSTED, f"a run takes at most {MAX_PROCESSES:,} processes")
        number = state.registered.get(role, 0)
        state.registered[role] = number + 1
        state.processes[request.incarnation] = process = Process(
            incarnation=request.incarnation,
            role=role,
            id=f"{role}-{number}",
            seed=derived_seed(self._seed, request.role, number),
            host=request.host,
            pid=request.pid,
            machine=request.machine,
            address=request.address,
            shard=request.shard if role == "replay" else "",
        )
        return process


def derived_seed(seed: int, *path: int) -> int:
    """Streams from different paths never overlap, as those from seed and seed + 1 may."""
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1, np.uint64)[0]) >> 2


def _check_registration(request: pb.RegisterRequest) -> None:
    if request.protocol != PROTOCOL:
        raise RefusalError(
            grpc.StatusCode.FAILED_PRECONDITION,
            f"it speaks protocol {request.protocol}, but the evolver speaks {PROTOCOL}; install the same Covey on both",
        )
    if request.role not in _ROLES or not request.incarnation:
        raise MessageError("a registration needs a role and an incarnation")
    if (request.role != pb.ROLE_ACTOR and not request.address) or (
        request.role == pb.ROLE_REPLAY and not request.shard
    ):
        raise MessageError("a learner registers with an address, and a replay server with a shard too")
    if request.address and not _ADDRESS.fullmatch(request.address):  # gRPC would take "unix:..." for a path
        raise MessageError("an address must be HOST:PORT")
    if max(map(len, (request.incarnation, request.host, request.machine, request.address, request.shard))) > MAX_NAME:
        raise MessageError(f"a name may be at most {MAX_NAME} characters")


def _check_heartbeat(beat: pb.Heartbeat) -> None:
    if (
        max(len(beat.counters), len(beat.gauges), len(beat.inserted), len(beat.problems), len(beat.statistics))
        > MAX_REPORTED
    ):
        raise MessageError(f"a heartbeat may hold at most {MAX_REPORTED} values of each kind")
    if not all(name.isidentifier() and name.isascii() and len(name) <= 64 for name in (*beat.counters, *beat.gauges)):
        raise MessageError("counters and gauges are named by identifiers of at most 64 characters")
    if not all(0 <= total < 1e18 for total in (*beat.counters.values(), *beat.inserted.values(), beat.version.update)):
        raise MessageError("a counter is negative, or too large")
    if not all(len(each.name) <= MAX_NAME and abs(each.total) < 1e100 for each in beat.statistics):
        raise MessageError(f"a statistic must be finite, and named in at most {MAX_NAME} characters")
    for picture in beat.pictures:
        too_large = len(picture.png) > MAX_PICTURE_BYTES or max(picture.width, picture.height) > 1 << 16
        if too_large or len(beat.pictures) > MAX_PICTURES or len(picture.name) > MAX_NAME:
            raise MessageError(f"a heartbeat may hold {MAX_PICTURES} pictures, of up to {MAX_PICTURE_BYTES:,} bytes")
    for episodes in (beat.episodes, beat.evaluation.episodes):
        if not len(episodes.returns) == len(episodes.lengths) <= MAX_EPISODES:
            raise MessageError(f"episodes need as many returns as lengths, and at most {MAX_EPISODES:,}")
        if len(episodes.successes) not in (0, len(episodes.returns)):
            raise MessageError("episodes need as many successes as returns, or none")
        if not all(abs(value) < 1e100 for value in episodes.returns):
            raise MessageError("an episode's return is not finite")
