"""Native vector environments, which step all their copies in one call."""
