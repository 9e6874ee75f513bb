"""A simple controller to record: covey record MountainCar-v0 --policy examples/controllers.py:swing"""

from typing import Any


def swing(observation: Any) -> int:
    """Pushes the way that the car is moving. It always arrives, but takes 119 steps where 110 count as solved."""
    _, velocity = observation
    return 2 if velocity >= 0 else 0
