"""Faster forms of the update. Eager torch is the reference, and training never waits for any of these."""
