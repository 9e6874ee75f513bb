"""Asks a running evolver about its run, or tells it what to do."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from common.errors import InputError, RunError
from common.rpc.auth import Security
from common.rpc.channels import is_outage, open_channel
from common.rpc.ports import advice_on_port
from common.v1 import evolver_pb2 as pb
from common.v1.evolver_pb2_grpc import EvolverStub


class UnreachableError(RunError):
    pass


class Client:
    def __init__(self, address: str, security: Security | None = None) -> None:
        self._address, self._channel = address, open_channel(address, security or Security.load())
        self._evolver = EvolverStub(self._channel)

    def status(self, timeout: float = 5) -> dict[str, Any]:
        with self._explained():
            status: dict[str, Any] = json.loads(
                self._evolver.GetStatus(pb.GetStatusRequest(), timeout=timeout).status_json
            )
        return status

    def save_checkpoint(self) -> list[str]:
        with self._explained():
            return list(self._evolver.SaveCheckpoint(pb.SaveCheckpointRequest(), timeout=150).paths)

    def set_paused(self, paused: bool) -> None:
        with self._explained():
            self._evolver.SetPaused(pb.SetPausedRequest(paused=paused), timeout=5)

    def stop(self, failure: str = "") -> None:
        with self._explained():
            self._evolver.Stop(pb.StopRequest(failure=failure), timeout=5, wait_for_ready=bool(failure))

    def close(self) -> None:
        self._channel.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            if is_outage(error):
                raise UnreachableError(
                    f"no evolver answers at {self._address}{advice_on_port(self._address)}"
                ) from None
            kind = InputError if error.code() == grpc.StatusCode.UNAUTHENTICATED else RunError
            raise kind(str(error.details())) from None
