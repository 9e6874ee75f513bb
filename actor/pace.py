"""How many steps go in a message. Small ones keep experience fresh, and large ones cost less for each step."""

import time

_LARGEST = 4096
_SENDS_BEFORE_GROWING = 8
_LONGEST_SECONDS = 1.0  # a slow environment's steps are sent at least this often


class Pace:
    """Messages grow while the actor is the bottleneck, and shrink as soon as it is not."""

    def __init__(self, least: int, most: int) -> None:
        self._least = self.steps = max(1, min(least, most))
        self._most = max(self._least, min(most, _LARGEST))
        self._unhindered, self._held_back, self._due_at = 0, False, 0.0

    def is_due(self, steps: int) -> bool:
        return steps >= self.steps or time.monotonic() > self._due_at

    def note_held_back(self) -> None:
        self._held_back = True

    def note_sent(self) -> None:
        self._due_at = time.monotonic() + _LONGEST_SECONDS
        self._unhindered = 0 if self._held_back else self._unhindered + 1
        if self._held_back:
            self.steps = max(self._least, self.steps // 2)
        elif self._unhindered >= _SENDS_BEFORE_GROWING:
            self.steps, self._unhindered = min(self._most, 2 * self.steps), 0
        self._held_back = False
