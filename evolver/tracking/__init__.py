"""Sends a run to experiment trackers, from child processes that read its database."""
