"""Distributed reinforcement learning over gRPC.

>>> summary = covey.train("pendulum", run_dir="runs/a", overrides={"stop.env_steps": 20_000})
>>> policy = covey.load_policy("runs/a")
"""

import importlib
from typing import TYPE_CHECKING, Any

from covey.name_clashes import refuse_name_clashes

if TYPE_CHECKING:
    from common.errors import CoveyError, InputError, RunError
    from common.runs.summary import Summary
    from covey.contract.suite import check_algorithm
    from covey.events import CheckpointEvent, EndEvent, EvaluationEvent, Event, LessonEvent, ProgressEvent
    from covey.policy import Policy, load_policy
    from covey.scoring import Results, score
    from covey.suites.results import SuiteResults
    from covey.suites.running import suite
    from covey.training import train
    from covey.verifying import Verification, verify

__all__ = [
    "BoxDistribution",
    "CheckpointEvent",
    "Comparison",
    "CoveyError",
    "Demonstrations",
    "EndEvent",
    "Episode",
    "EvaluationEvent",
    "Event",
    "InputError",
    "LessonEvent",
    "LocalRun",
    "MatchResult",
    "Policy",
    "ProgressEvent",
    "Results",
    "RunError",
    "RunHandle",
    "SavedRun",
    "SuiteResults",
    "Summary",
    "SweepResult",
    "Verification",
    "attach",
    "check_algorithm",
    "compare",
    "evaluate",
    "export",
    "load_policy",
    "match",
    "open_run",
    "read_demonstrations",
    "record",
    "score",
    "start",
    "suite",
    "sweep",
    "train",
    "verify",
    "write_demonstrations",
]

_MODULES = {
    "check_algorithm": "covey.contract.suite",
    "CheckpointEvent": "covey.events",
    "Demonstrations": "covey.demonstrations.episodes",
    "Episode": "covey.demonstrations.episodes",
    "read_demonstrations": "covey.demonstrations.reading",
    "record": "covey.demonstrations.recording",
    "write_demonstrations": "covey.demonstrations.logs",
    "EndEvent": "covey.events",
    "EvaluationEvent": "covey.events",
    "Event": "covey.events",
    "LessonEvent": "covey.events",
    "ProgressEvent": "covey.events",
    "RunHandle": "covey.handle",
    "attach": "covey.handle",
    "start": "covey.training",
    "SavedRun": "covey.saved_run",
    "Comparison": "covey.comparing",
    "BoxDistribution": "common.policy.estimates",
    "LocalRun": "covey.local.running",
    "SweepResult": "covey.sweeps.results",
    "compare": "covey.comparing",
    "evaluate": "covey.playback",
    "export": "covey.exporting",
    "match": "covey.games.matching",
    "MatchResult": "covey.games.report",
    "open_run": "covey.saved_run",
    "sweep": "covey.sweeps.sweeping",
    "Policy": "covey.policy",
    "load_policy": "covey.policy",
    "Results": "covey.scoring",
    "score": "covey.scoring",
    "SuiteResults": "covey.suites.results",
    "suite": "covey.suites.running",
    "Summary": "common.runs.summary",
    "train": "covey.training",
    "Verification": "covey.verifying",
    "verify": "covey.verifying",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'covey' has no attribute {name!r}")
    refuse_name_clashes()
    return getattr(importlib.import_module(_MODULES.get(name, "common.errors")), name)
