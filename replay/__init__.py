"""The replay server: a table is storage, a sampler and a rate limiter."""
