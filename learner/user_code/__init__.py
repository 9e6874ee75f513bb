"""Loads the Python files that a config names."""
