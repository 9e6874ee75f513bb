"""Tells the evolver which environment this actor plays."""

import grpc

from common.data.game import GameSpec
from common.data.spec import EnvSpec
from common.errors import InputError
from common.process.lifecycle import Lifecycle
from common.rpc.channels import is_refusal
from common.rpc.evolver_client import EvolverClient
from common.v1 import evolver_pb2 as pb

_ATTEMPT_SECONDS = 10
_RETRY_SECONDS = 0.25


class Declaration:
    """Declares the spec, and again whenever the evolver may have forgotten it or taken another."""

    def __init__(
        self, evolver: EvolverClient, spec: EnvSpec, fingerprint: dict[str, str], game: GameSpec | None = None
    ) -> None:
        self._evolver = evolver
        self._request = pb.DeclareSpecRequest(
            incarnation=evolver.incarnation,
            spec_json=spec.to_declaration(),
            fingerprint=fingerprint,
            game_json=game.to_json() if game else "",
        )
        self._accepted_for: tuple[pb.RegisterReply, str] | None = None

    def wait_until_accepted(self, life: Lifecycle) -> None:
        """Tries until the evolver answers, or the process is stopped. Raises InputError if it refuses."""
        while self._evolver.running() and not self.renew():
            life.wait(_RETRY_SECONDS)

    def renew(self) -> bool:
        """Declares it after a new registration, or a change of the run's spec. Returns False to be tried again."""
        welcome = self._evolver.welcome  # a new object for each registration
        spec_json = self._evolver.orders.spec_json
        if self._accepted_for and self._accepted_for[0] is welcome and self._accepted_for[1] == spec_json:
            return True
        try:
            self._evolver.stub.DeclareSpec(self._request, timeout=_ATTEMPT_SECONDS)
        except grpc.RpcError as error:
            if is_refusal(error):
                raise InputError(f"the evolver refused this actor: {error.details()}") from None
            return False
        self._accepted_for = (welcome, spec_json)
        return True
