"""Run directories with chosen curves, written by Covey's own writers without any training."""

from contextlib import closing
from pathlib import Path

from common.runs.summary import Summary
from evolver.storage.database import Database
from evolver.storage.planning import plan_run
from evolver.storage.state import Member, RunState, Score

STORED = Path(__file__).parent / "stored/0.1"


def planned_run(path, seed=0, overrides=None, config="Pendulum-v1"):
    """A run whose evolver has not started yet."""
    plan = plan_run(config, {"seed": seed} | (overrides or {}), Path(path))
    plan.write()
    return plan.directory


def written_run(path, returns, seed=0, overrides=None, status="finished", every=1000, more=None, **state):
    """A run that was evaluated every so many steps. `more` has a value for each further metric."""
    directory = planned_run(path, seed, overrides)
    steps = every * max(1, len(returns))
    scores = [
        Score(checkpoint=n, member=0, epoch=1, env_steps=every * n, mean=value, standard_error=0, episodes=10)
        for n, value in enumerate(returns, 1)
    ]
    best = max(scores, key=lambda score: score.mean, default=None)
    with closing(Database(directory.database)) as database:
        for score in scores:
            database.add_points({"eval/return_mean": score.mean}, 0, score.env_steps, score.checkpoint)
        database.add_points(more or {}, 0, steps, len(returns))
        members = [Member(number=0, table=0, scores=scores[-1:])]
        database.save(RunState(**{"inserted": {0: steps}, "best": best, "members": members} | state))
    if status:
        Summary(run_dir=directory.path, status=status, env_steps=steps, eval_return=best and best.mean).write()
    return directory.path
