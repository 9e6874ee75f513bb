"""Sums up a run from its state."""

from common.runs.directory import RunDirectory
from common.runs.summary import Outcome, PolicySummary, Summary
from evolver.storage.state import RunState


def summarise(state: RunState, directory: RunDirectory, status: Outcome, error: str | None = None) -> Summary:
    """Returns the summary of a run that ended in this state."""
    best = state.best
    return Summary(
        run_dir=directory.path,
        status=status,
        env_steps=state.env_steps,
        updates=state.updates,
        seconds=round(state.seconds, 3),
        eval_return=best.overall if best else None,
        eval_episodes=best.episodes if best else None,
        success_rate=best.success_rate if best else None,
        metrics=best.metrics if best else {},
        best_env_steps=best.env_steps if best else None,
        error=error,
        rating=state.league.rating,
        policies=_policies(state),
    )


def _policies(state: RunState) -> dict[str, PolicySummary]:
    if state.best is None or state.game is None:
        return {}
    league = state.league
    if league.best:
        bests = {policy: league.players[league.best[policy]] for policy in state.game.trained if policy in league.best}
        return {
            policy: PolicySummary(eval_return=each.score.mean, rating=each.rating)
            for policy, each in bests.items()
            if each.score
        }
    returns = state.best.returns or {state.members[state.best.member].policy: state.best.mean}
    return {policy: PolicySummary(eval_return=mean) for policy, mean in returns.items()}
