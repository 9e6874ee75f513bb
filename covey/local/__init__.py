"""A whole cluster on this machine: checking that it can start, starting it and watching it."""
