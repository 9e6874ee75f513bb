"""States the evolver's default port. The command line can import this module without loading gRPC."""

EVOLVER_PORT = 61000


def advice_on_port(address: str) -> str:
    """Returns a hint to add to the message that no evolver answers, if the address is the default one."""
    is_default = address in (f"localhost:{EVOLVER_PORT}", f"127.0.0.1:{EVOLVER_PORT}")
    return "; for a run of `covey train`, give the port that it printed as --evolver-port" if is_default else ""
