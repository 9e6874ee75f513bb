"""Each benchmark runs Covey and a peer in turn, on the same cores, and prints medians, spread and the ratio."""
