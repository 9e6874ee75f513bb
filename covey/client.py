"""Asks a running evolver about its run, or tells it what to do."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import grpc

from common.errors import InputError, RunError
from common.rpc.auth import Security
from common.rpc.channels import is_outage, open_channel
from common.rpc.ports import advice_on_port
from common.v1 import evolver_pb2 as pb
from common.v1.evolver_pb2_grpc import EvolverStub

_BAD_INPUT = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.INVALID_ARGUMENT)


class UnreachableError(RunError):
    """No evolver answers at the address."""


class Client:
    """Controls a run through its evolver, as `covey status`, `pause` and `stop` do."""

    def __init__(self, address: str, security: Security | None = None) -> None:
        self._address = address
        self._is_closed = False
        self._channel = open_channel(address, security or Security.load())
        self._evolver = EvolverStub(self._channel)

    def status(self, timeout: float = 5) -> dict[str, Any]:
        """Returns the run's status, as `covey status --json` prints it."""
        with self._translating_errors():
            reply = self._evolver.GetStatus(pb.GetStatusRequest(), timeout=timeout)
        status: dict[str, Any] = json.loads(reply.status_json)
        return status

    def save_checkpoint(self) -> list[str]:
        """Saves a checkpoint now, and returns the paths of the files on the evolver's machine."""
        with self._translating_errors():
            return list(self._evolver.SaveCheckpoint(pb.SaveCheckpointRequest(), timeout=150).paths)

    def set_paused(self, paused: bool) -> None:
        """Pauses collecting and learning, or lets them go on."""
        with self._translating_errors():
            self._evolver.SetPaused(pb.SetPausedRequest(paused=paused), timeout=5)

    def set_hyperparameters(self, values: Mapping[str, float], member: int | None = None) -> None:
        """Changes hyperparameters by their dotted keys, for one member or for all."""
        with self._translating_errors():
            self._evolver.SetHyperparameters(pb.SetHyperparametersRequest(values=values, member=member), timeout=5)

    def watch(self, after: int | None) -> Iterator[pb.WatchReply]:
        """Yields the run's status and milestones until it ends. `after` is the id of the last milestone known."""
        with self._translating_errors():
            yield from self._evolver.Watch(pb.WatchRequest(after=after))

    def stop(self, failure: str = "") -> None:
        """Ends the run. With a `failure` message, the run is recorded as failed."""
        with self._translating_errors():
            self._evolver.Stop(pb.StopRequest(failure=failure), timeout=5, wait_for_ready=bool(failure))

    def close(self) -> None:
        """Closes the connection. The run goes on."""
        self._is_closed = True
        self._channel.close()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except ValueError:  # gRPC's word for a channel that another thread has closed
            if not self._is_closed:
                raise
            raise UnreachableError(f"the connection to {self._address} is closed") from None
        except grpc.RpcError as error:
            if is_outage(error):
                raise UnreachableError(
                    f"no evolver answers at {self._address}{advice_on_port(self._address)}"
                ) from None
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise RunError(f"the evolver at {self._address} runs an older Covey, which cannot do this") from None
            kind = InputError if error.code() in _BAD_INPUT else RunError
            raise kind(str(error.details())) from None
