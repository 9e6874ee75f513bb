"""The evolver's usual port. It is apart from `rpc`, so that the command line has it without importing gRPC."""

EVOLVER_PORT = 61000


def advice_on_port(address: str) -> str:
    """The end of a message that nothing answers there."""
    is_default = address in (f"localhost:{EVOLVER_PORT}", f"127.0.0.1:{EVOLVER_PORT}")
    return "; for a run of `covey train`, give the port that it printed as --evolver-port" if is_default else ""
