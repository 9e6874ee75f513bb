"""What the evolver tells people: metrics and the status."""
