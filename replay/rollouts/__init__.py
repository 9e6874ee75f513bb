"""The tables of on-policy algorithms, whose rollouts are read once."""
