"""What an algorithm is trained with: hyperparameters, groups of parameters and their optimisers."""
