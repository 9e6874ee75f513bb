"""Games: environments whose agents are shared out among policies, and play in matches."""
