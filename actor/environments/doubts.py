"""Collects what the user should look into, for the `doubts` of a tick."""


class Doubts:
    """Gives out each text once, however often it is added."""

    def __init__(self) -> None:
        self._known: set[str] = set()
        self._new: list[str] = []

    def add(self, *texts: str) -> None:
        """Keeps those that have not been added before."""
        for text in texts:
            if text not in self._known:
                self._known.add(text)
                self._new.append(text)

    def take(self) -> list[str]:
        """Gives those that were added since the last call."""
        new = self._new
        self._new = []
        return new
