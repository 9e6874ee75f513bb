"""A policy without torch: its exported graph, the runtime, exploration noise and each agent's memory."""
