"""The replay buffer of off-policy algorithms: its storage, samplers and rate limiter."""
