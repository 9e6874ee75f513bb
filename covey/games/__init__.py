"""Plays saved policies in their games, for `covey match` and `covey eval`."""
