"""A picture of the run at this moment, for `covey status`, the progress display and the dashboard."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel

from common.policy.transfer import SLOW_SECONDS
from evolver.phases import ReportedState
from evolver.population.tuning import current_values
from evolver.run import Run
from evolver.storage.database import Event
from evolver.storage.state import Condition, Limit, Member, Process, Role, WithHyperparameters

Bottleneck = Literal["actors", "replay", "learner", "link"]
MemberState = Literal["training", "without actors", "without learner", "diverged", "retired"]

_RECENT_EVENTS = 40


class LessonStatus(BaseModel):
    """Where the run is in its curriculum."""

    number: int
    """Counted from 1."""
    lessons: int
    name: str | None
    started: int
    """The environment steps at which it began."""


class EvaluationStatus(BaseModel):
    """How far an evaluation that is under way has come."""

    member: int
    episodes: int
    """Those that have ended."""
    wanted: int
    steps: int


class RunStatus(BaseModel):
    """The state, totals and speed of the run as a whole."""

    state: ReportedState
    live: bool = True
    """False when this was read from a run's directory, rather than from its evolver."""
    name: str
    waiting_for: list[Role]
    members: int = 1
    """How many members the run has room for. Each needs a learner."""
    env: str
    algorithm: str
    offline: bool = False
    """Whether it trains on demonstrations alone. The steps of its checkpoints, scores and curves are then updates."""
    env_steps: int
    updates: int
    seconds: float
    eval_return: float | None
    """The highest of the members' latest scores."""
    best_return: float | None
    rating: float | None = None
    """In self-play, the rating of the best snapshot. With several policies it is the lowest of theirs."""
    generation: int
    steps_per_second: float
    updates_per_second: float
    progress: float | None
    """How far the run is towards its nearest limit, from 0 to 1."""
    progress_limit: Limit | None = None
    """The key of `stop` that holds that limit."""
    seconds_left: float | None
    replay_fill: float | None
    bottleneck: Bottleneck | None
    lesson: LessonStatus | None = None
    evaluations: list[EvaluationStatus] = []
    counters: dict[str, float]


class MemberStatus(WithHyperparameters):
    """The state, hyperparameters and latest scores of one member."""

    id: int
    policy: str | None = None
    """In a game, the policy that it trains."""
    is_exploiter: bool = False
    rating: float | None = None
    """In self-play, the rating of its latest snapshot."""
    state: MemberState
    env_steps: int
    """The steps stored in its table."""
    learner: str | None
    epoch: int
    """The number of its term, which rises whenever it gets a learner or loads a checkpoint."""
    updates: int
    actors: int
    eval_return: float | None
    eval_metrics: dict[str, float] = {}
    """The environment's own metrics in its latest evaluation."""
    train_return: float | None


class ProcessStatus(BaseModel):
    """Where one process runs, which member it serves and how fast it works."""

    role: Role
    id: str
    host: str
    pid: int
    alive: bool
    left: bool
    member: int | None
    address: str
    rate: float
    """Steps a second for an actor, updates for a learner, and steps sampled for a replay server."""
    policy_lag: float | None
    counters: dict[str, float]
    gauges: dict[str, float]


class Status(BaseModel):
    """All that `covey status --json` prints and /api/status returns."""

    run: RunStatus
    members: list[MemberStatus]
    processes: list[ProcessStatus]
    events: list[Event]


def missing_roles(run: Run) -> list[Role]:
    """Gives the roles without which the run cannot go on."""
    state = run.state
    roles: tuple[Role, ...] = ("learner", "replay") if state.offline else ("learner", "replay", "actor")
    missing = [role for role in roles if not state.live(role)] if run.phase == "running" else []
    if run.phase == "running" and run.turns and run.turns.lacks_actors and "actor" not in missing:
        missing.append("actor")
    if run.phase == "running" and run.population.policies_without_learner() and "learner" not in missing:
        missing.append("learner")
    return missing


def describe(run: Run) -> Status:
    """Takes the run's status as it is now."""
    state = run.state
    metrics = run.metrics
    members = [_member(run, member) for member in state.members]
    missing = missing_roles(run)
    latest_scores = [member.scores[-1].overall for member in state.current_members() if member.scores]
    shares = state.shares_done(run.config.stop)
    nearest = max(shares, key=shares.__getitem__, default=None)
    return Status(
        run=RunStatus(
            state=run.phases.reported_state(lacks_a_role=bool(missing)),
            name=run.directory.path.absolute().name,
            waiting_for=missing,
            members=state.game.members(run.config) if state.game else run.config.evolution.population,
            env=run.config.env.id,
            algorithm=run.config.algorithm.name,
            offline=state.offline,
            env_steps=state.env_steps,
            updates=state.updates,
            seconds=state.seconds,
            eval_return=max(latest_scores, default=None),
            best_return=state.best.overall if state.best else None,
            rating=state.league.rating,
            generation=state.generation,
            steps_per_second=metrics.rate("env_steps"),
            updates_per_second=metrics.rate("updates"),
            progress=min(1, shares[nearest]) if nearest else None,
            progress_limit=nearest,
            seconds_left=_seconds_left(run),
            replay_fill=metrics.replay_fill(),
            bottleneck=_bottleneck(run) if run.phase == "running" and not missing else None,
            lesson=_lesson(run),
            evaluations=_evaluations(run),
            counters=state.counters,
        ),
        members=members,
        processes=[_process(run, process) for process in state.processes.values()],
        events=run.database.recent_events(_RECENT_EVENTS),
    )


def member_state(condition: Condition, *, has_learner: bool, gets_data: bool, run_is_over: bool) -> MemberState:
    """Gives what the API calls a member's `state`: its condition, or for a healthy member what it lacks."""
    if condition != "healthy":
        return condition
    if run_is_over:  # its processes were told to leave, so it lacks nothing
        return "training"
    if not has_learner:
        return "without learner"
    if not gets_data:
        return "without actors"
    return "training"


def _lesson(run: Run) -> LessonStatus | None:
    if not (lessons := run.config.curriculum):
        return None
    current = run.state.lesson
    return LessonStatus(
        number=current + 1, lessons=len(lessons), name=lessons[current].name, started=run.state.lesson_started or 0
    )


def _evaluations(run: Run) -> list[EvaluationStatus]:
    found = []
    for member, job in run.population.evaluations.jobs.items():
        actor = run.state.processes.get(job.actor or "")
        if actor and "evaluation_steps" in actor.gauges and run.outcome is None:
            episodes, steps = (int(actor.gauges.get(f"evaluation_{name}", 0)) for name in ("episodes", "steps"))
            found.append(EvaluationStatus(member=member, episodes=episodes, wanted=job.episodes, steps=steps))
    return found


def _member(run: Run, member: Member) -> MemberStatus:
    learner = run.state.learner_of(member)
    actors = sum(actor.member == member.number for actor in run.state.live("actor"))
    state = member_state(
        member.condition,
        has_learner=learner is not None,
        gets_data=actors > 0 or run.config.evolution.share_replay or run.state.offline,
        run_is_over=run.outcome is not None,
    )
    return MemberStatus(
        id=member.number,
        policy=member.policy or None,
        is_exploiter=member.is_exploiter,
        rating=member.scores[-1].rating if member.scores else None,
        state=state,
        hyperparameters=member.hyperparameters | current_values(run.state, run.config_of(member.policy), member),
        env_steps=run.state.inserted.get(member.table, 0),
        learner=learner.id if learner else None,
        epoch=member.epoch,
        updates=member.updates,
        actors=actors,
        eval_return=member.scores[-1].mean if member.scores else None,
        eval_metrics=member.scores[-1].metrics if member.scores else {},
        train_return=run.metrics.train_return(member.number),
    )


def _process(run: Run, process: Process) -> ProcessStatus:
    counter = {"actor": "steps", "learner": "updates", "replay": "sampled_steps"}[process.role]
    return ProcessStatus(
        **process.model_dump(include=set(ProcessStatus.model_fields)),
        rate=run.metrics.rate(counter, process.id),
        policy_lag=run.metrics.policy_lag(process.id),
    )


def _seconds_left(run: Run) -> float | None:
    """Estimates the time until the first limit is reached."""
    state = run.state
    stop = run.config.stop
    limits = [
        (state.steps, stop.env_steps, run.metrics.rate("updates" if state.offline else "env_steps")),
        (state.updates, stop.updates, run.metrics.rate("updates")),
        (state.seconds, stop.seconds, 1.0),
    ]
    return min((max(0, limit - done) / rate for done, limit, rate in limits if limit and rate), default=None)


def _bottleneck(run: Run) -> Bottleneck | None:
    """Names the role that limits the run's speed, or the link if that is what holds the role up.

    An idle learner is waiting either for the rate limiter, and so for actors, or for batches that are on their way.
    """
    rate = run.metrics.rate
    learners = [learner for learner in run.state.live("learner") if learner.member is not None]
    actors = [actor for actor in run.state.live("actor") if actor.member is not None]
    if _holds_for_most(actor.gauges.get("pull_seconds", 0) >= SLOW_SECONDS for actor in actors):
        return "link"
    if not (run.training and learners and rate("updates" if run.state.offline else "env_steps")):
        return None
    if rate("idle_seconds") / len(learners) < 0.25:
        return "learner"
    lacks_steps = rate("samples_waited_seconds") / len(run.state.live("replay")) > 0.25
    if _holds_for_most(rate("link_seconds", each.id) > 0.5 for each in (actors if lacks_steps else learners)):
        return "link"
    return "actors" if lacks_steps else "replay"


def _holds_for_most(facts: Iterable[bool]) -> bool:
    counts = Counter(facts)
    return counts[True] >= max(1, counts[False])
