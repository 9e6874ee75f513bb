"""The training loop, and the state of the member that it trains."""
