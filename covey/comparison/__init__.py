"""The parts of `covey compare`: finding runs, reading them, grouping them, and estimating over seeds."""
