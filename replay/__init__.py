"""The replay server, which keeps actors' experience in tables and serves it to learners as batches of windows."""
