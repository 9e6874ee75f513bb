"""The acting step outside training: the actors' graph, the deployed file and central inference."""
