"""Returns and losses, as pure functions of tensors."""
