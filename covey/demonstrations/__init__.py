"""Recorded episodes: making them, reading them from any format, and giving them to a run."""
