"""What the evolver keeps on disk: the run's state, its database and its checkpoints."""
