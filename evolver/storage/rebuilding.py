"""Works out the evolver's state from the checkpoints, for when no stored state is as new as they are."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from common.config import Config
from common.errors import InputError
from common.runs.checkpoint import Description, read_description
from common.runs.directory import SavedCheckpoint
from common.runs.summary import Summary
from evolver.population.places import room_for
from evolver.storage.best import copied_score, is_scored_by, keep_for_good
from evolver.storage.checkpoints import CheckpointStore, problem_with
from evolver.storage.state import Member, RunState, Score

_SKIPPED = 1000  # far more terms and jobs than begin between two checkpoints
_PROGRESS = {
    "inserted",
    "shards",
    "seconds",
    "registered",
    "lesson",
    "lesson_started",
    "generation",
    "generation_started",
    "draws",
    "changes",
    "last_job",
    "last_milestone",
}


def origin_of(state: RunState, member: Member, run_name: str) -> dict[str, Any]:
    """Gives the fields that the evolver adds to a checkpoint's description, so that the run can be rebuilt from it."""
    in_game = {"policy", "is_exploiter"} if member.policy else set()
    own = member.model_dump(mode="json", include={"table", "epoch", "request", "hyperparameters", "updates", *in_game})
    progress = state.model_dump(mode="json", include=_PROGRESS) | {"member": own}
    origin = {"run": run_name, "run_id": state.id, "env_steps": state.steps, "progress": progress}
    return origin | ({"policy": member.policy, "game": json.loads(state.game_json)} if member.policy else {})


def catch_up(state: RunState, config: Config, store: CheckpointStore) -> None:
    """Brings a state up to the checkpoints that it does not know of. An empty one is rebuilt from them all."""
    unknown = {each: read_description(each.path) for each in store.saved.values() if each.id > state.last_checkpoint}
    if not unknown:
        return
    newest, description = list(unknown.items())[-1]
    if not state.spec_json:
        state.id = description.run_id or _id_of_snapshots(store) or state.id
        state.spec_json = description.spec.to_json()
        if game := description.game:
            state.game_json = game.to_json()
            state.spec_json = state.spec_json_of(game.trained[0])
    first_unknown = len(state.members)
    for saved, each in unknown.items():
        _catch_up_member(state, config, saved, each, first_unknown)
    _share_out_tables(state, config, store, unknown, first_unknown)
    if description.progress and (state.offline or newest.env_steps >= state.env_steps):
        known = RunState.model_validate({key: it for key, it in description.progress.items() if key in _PROGRESS})
        for name in known.model_fields_set - {"registered", "last_job", "last_milestone", "draws"}:
            setattr(state, name, getattr(known, name))
        for name in ("last_job", "last_milestone", "draws"):
            setattr(state, name, max(getattr(state, name), getattr(known, name)))
        for role, count in known.registered.items():
            state.registered[role] = max(state.registered.get(role, 0), count)
    steps = newest.env_steps
    with suppress(OSError, ValueError, TypeError):  # a run that has ended stored more steps after its last checkpoint
        summary = Summary.read(store.directory)
        steps = max(steps, summary.env_steps)
        state.seconds = max(state.seconds, summary.seconds)
    if (missing := steps - state.env_steps) > 0 and not state.offline:  # only the total is known
        tables = sorted({member.table for member in state.current_members()})
        for place, table in enumerate(tables):
            state.inserted[table] = state.inserted.get(table, 0) + (missing + place) // len(tables)
    state.has_checkpoints = True
    state.finished = False


def skip_lost_numbers(state: RunState, store: CheckpointStore) -> None:
    """Moves each count past any value that it may have had in a state that is lost, and restarts each member."""
    state.last_job += _SKIPPED
    state.processes = {key: each for key, each in state.processes.items() if each.alive}
    for process in state.processes.values():
        process.was_forgotten = True  # the steps that it has reported since may be in the checkpoints' count
    for member in state.current_members():
        member.epoch += _SKIPPED
        member.request += _SKIPPED
        member.new_scores = []
        latest = store.latest(member.number)
        member.start = latest.id if latest else member.start


def recover_best(state: RunState, store: CheckpointStore) -> Iterator[str]:
    """Finds a best that the state does not know of. If its score is lost, its weights are kept for good."""
    directory = store.directory
    copied = copied_score(directory)
    if copied and copied.member < len(state.members) and (not state.best or copied.checkpoint > state.best.checkpoint):
        state.best = copied
    named = directory.named_checkpoint("best")
    if problem_with(named):
        return
    twins = [saved for saved in store.saved.values() if store.is_named(saved, "best")]
    description = read_description(named)
    if state.best and (twins[0].id <= state.best.checkpoint if twins else is_scored_by(description, state.best)):
        return
    if score := _score_in_summary(store, twins, description):
        state.best = score
        return
    yield f"the score of the best checkpoint is lost, so its weights are kept as {keep_for_good(store, named)}"


def _catch_up_member(
    state: RunState, config: Config, saved: SavedCheckpoint, description: Description, first_unknown: int
) -> None:
    while len(state.members) <= saved.member:  # one without a checkpoint has retired, or had nothing to lose
        state.members.append(Member(number=len(state.members), table=0, retired=True))
    member = state.members[saved.member]
    known = Member(number=saved.member, table=member.table, epoch=description.version.epoch)
    known.updates = description.version.update
    known.hyperparameters = {key: description.config.value_of(key) for key in config.evolution.search}
    if description.progress:
        known = Member.model_validate(description.progress["member"] | {"number": saved.member})
    if saved.member >= first_unknown or known.epoch > member.epoch:
        member.hyperparameters = {key: value for key, value in known.hyperparameters.items() if value is not None}
    if known.epoch > member.epoch:  # a learner that is still there must not begin this term from an older start
        member.start = saved.id
    member.table = known.table
    member.policy = known.policy
    member.is_exploiter = known.is_exploiter
    member.epoch = max(member.epoch, known.epoch)
    member.request = max(member.request, known.request)
    member.updates = max(member.updates, known.updates)


def _share_out_tables(
    state: RunState, config: Config, store: CheckpointStore, unknown: dict[SavedCheckpoint, Description], first: int
) -> None:
    """The members that saved last are the living ones. Release 0.1 did not write which table each had."""
    newest_first = list(dict.fromkeys(saved.member for saved in reversed(store.saved.values())))
    living: list[int] = []
    places: Counter[tuple[str, bool]] = Counter()
    for each in (state.members[number] for number in newest_first):
        places[each.policy, each.is_exploiter] += 1
        if places[each.policy, each.is_exploiter] <= room_for(config, each.is_exploiter):
            living.append(each.number)
    labelled = {saved.member for saved, description in unknown.items() if description.progress}
    for member in state.members[first:]:
        if member.number not in living:
            continue
        taken = {each.table for each in state.current_members()}
        if member.number not in labelled and not config.evolution.share_replay:
            member.table = min(set(range(len(taken) + 1)) - taken)
        member.retired = False


def _id_of_snapshots(store: CheckpointStore) -> str | None:
    """Release 0.1 wrote the run's id only as the name of its snapshots' folder."""
    names = {path.parent.name for path in store.directory.path.glob("state/replay-*/*/table-*")}
    return names.pop() if len(names) == 1 else None


def _score_in_summary(store: CheckpointStore, twins: list[SavedCheckpoint], description: Description) -> Score | None:
    with suppress(OSError, ValueError, TypeError, InputError):
        summary = Summary.read(store.directory)
        scored = [saved for saved in twins if saved.env_steps == summary.best_env_steps]
        if scored and summary.eval_return is not None:
            search = description.config.evolution.search
            return Score(
                checkpoint=scored[0].id,
                member=description.member,
                epoch=description.version.epoch,
                env_steps=scored[0].env_steps,
                mean=summary.eval_return,
                standard_error=0,
                episodes=summary.eval_episodes or 0,
                success_rate=summary.success_rate,
                confirming=summary.status == "solved",
                hyperparameters={key: description.config.value_of(key) for key in search},
                metrics=summary.metrics,
            )
    return None
