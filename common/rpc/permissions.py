"""Lists the calls that an invitation allows. Any other is refused, so a new RPC is closed until it is listed here."""

from common.rpc.invitations import Guest

_ALLOWED = {
    "worker": {
        "/covey.v1.Evolver/Register",
        "/covey.v1.Evolver/Attend",
        "/covey.v1.Evolver/DeclareSpec",
        "/covey.v1.Evolver/GetCheckpointPolicy",
        "/covey.v1.Evolver/StreamCheckpointPolicy",
        "/covey.v1.Learner/PullPolicy",
        "/covey.v1.Learner/StreamPolicy",
        "/covey.v1.Learner/Act",
        "/covey.v1.Learner/StreamActions",
        "/covey.v1.Replay/Insert",
        "/grpc.health.v1.Health/Check",  # through the relay
    },
    "reader": {"/covey.v1.Evolver/GetStatus", "/covey.v1.Evolver/Watch"},
}
LIMITS = {
    "worker": "this token is a worker's invitation, which only lets an actor join",
    "reader": "this token is a read-only invitation, which only shows the run",
}


def allows(guest: Guest, method: str) -> bool:
    """Says whether the guest may call this gRPC method, directly or through the relay."""
    return method in _ALLOWED[guest.kind]
