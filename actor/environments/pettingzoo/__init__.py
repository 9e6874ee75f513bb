"""PettingZoo environments, in their parallel and their turn-based form."""
