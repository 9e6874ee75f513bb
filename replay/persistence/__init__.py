"""A replay buffer on disk: snapshots and dumps."""
