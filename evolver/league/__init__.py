"""Self-play: the pool of snapshots and anchors, their ratings, and whom each member trains against."""
