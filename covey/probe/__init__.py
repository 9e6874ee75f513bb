"""`covey probe`: trying an environment with random actions, to find what can be found before training."""
