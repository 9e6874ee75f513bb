"""The run's processes: who is there, where each one works, and the orders that say so."""
