"""Covey's packages have ordinary names, so a user's module may hide one. This runs before any is imported."""

from importlib.util import find_spec
from pathlib import Path


def refuse_name_clashes() -> None:
    """Raises ImportError if a user's module would be imported in place of one of Covey's packages."""
    home = Path(__file__).resolve().parents[1]
    for name in ("actor", "common", "configs", "evolver", "learner", "replay"):
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parents[1] != home:
            raise ImportError(f"{spec.origin} clashes with Covey's own package {name!r}; rename it")
