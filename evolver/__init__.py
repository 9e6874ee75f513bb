"""The evolver owns the run: its config, its directory, who does what, and when it ends."""
