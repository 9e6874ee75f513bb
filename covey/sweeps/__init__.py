"""Hyperparameter sweeps, on Optuna. `sweeping.py` is the entry point, and the only module that works without Optuna."""
