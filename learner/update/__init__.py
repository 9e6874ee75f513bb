"""The update engine: gradients, optimisers, target networks, compilation and several processes."""
