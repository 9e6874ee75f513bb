"""What a run keeps on disk: its directory, its checkpoints and its summary."""
