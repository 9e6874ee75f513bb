"""Makes sure that the run's best score always has its weights.

`best` is a link to a numbered checkpoint, so one fault damages both. `best-copy` shares no bytes with them, and holds
the score too. Each is restored from the other.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from common.checksums import DamagedError
from common.config import Config
from common.config.evolution import EvolutionConfig
from common.errors import InputError
from common.files import link_atomically
from common.runs.checkpoint import Description, add_to_description, read_description
from common.runs.directory import RunDirectory
from common.runs.small_files import remove_listed
from common.runs.stored_config import write_best_config
from common.runs.summary import show_return
from evolver.storage.checkpoints import CheckpointStore, is_same_file, problem_with
from evolver.storage.state import LeagueState, RunState, Score


def copied_score(directory: RunDirectory) -> Score | None:
    """Returns the score in the header of the best's copy, or None if that cannot be read."""
    try:
        return Score.model_validate(read_description(directory.best_copy).score)
    except (InputError, ValidationError):
        return None


def keep_copy(directory: RunDirectory, best: Score, original: Path) -> InputError | None:
    """Writes the best's copy unless it is whole and up to date, and returns any damage that it has thus mended.

    This touches only files, so any thread can run it. It raises InputError if the original cannot be used.
    """
    if problem := problem_with(original):
        raise problem
    copy = directory.best_copy
    damage = problem_with(copy) if copy.exists() else None
    if damage or copied_score(directory) != best or is_same_file(copy, original):
        add_to_description(original, {"score": best.model_dump(mode="json")}, copy)
    return damage


def publish_best(state: RunState, config: Config, store: CheckpointStore) -> None:
    """Makes `best` and best.yaml show the state's best. May raise OSError."""
    best = state.best
    if best is None or best.checkpoint not in store.saved:
        return
    if not is_same_file(store.saved[best.checkpoint].path, store.directory.named_checkpoint("best")):
        store.name(best.checkpoint, "best")
    for policy, checkpoint in state.best_checkpoints().items() if state.has_several_policies else ():
        store.name(checkpoint, "best", policy)
    if config.evolution.population > 1 or best.hyperparameters:
        # best.yaml trains the winner's hyperparameters alone, without a population.
        winner = config.with_hyperparameters(best.hyperparameters).model_copy(update={"evolution": EvolutionConfig()})
        write_best_config(store.directory, winner, best.hyperparameters)


def settle_best(state: RunState, config: Config, store: CheckpointStore) -> Iterator[str]:
    """If the best's checkpoint is gone, restores it, or else makes the next best the best. Yields warnings."""
    lost = state.best

    def has_its_partners(score: Score) -> bool:
        """A league chooses each policy's best by itself."""
        return config.self_play.enabled or set(score.partners.values()) <= store.saved.keys()

    if lost is None or (lost.checkpoint in store.saved and has_its_partners(lost)):
        return
    if has_its_partners(lost) and (twin := _restore(lost, store)):
        yield f"the best checkpoint was restored from {twin.name}"
        return
    directory = store.directory
    # A checkpoint's last score counts, since that is the one that confirms or refutes a lucky first.
    known = [
        *(score for each in state.members if not each.is_exploiter for score in each.scores),
        copied_score(directory),
    ]
    scores = {
        score.checkpoint: score
        for score in known
        if score and score.checkpoint != lost.checkpoint and has_its_partners(score)
    }
    ranking = config.evaluation.best_by, config.evaluation.best_is
    state.best = None
    for score in sorted(scores.values(), key=lambda each: each.ranking_key(*ranking), reverse=True):
        saved = store.saved.get(score.checkpoint)
        if saved and (problem := problem_with(saved.path)):
            yield store.discard(saved.id, problem)
        if score.checkpoint in store.saved or _restore(score, store):
            state.best = score
            break
    yield from _clear_names(store)
    for link in directory.policy_links("best"):
        link.unlink(missing_ok=True)
    if state.best:
        instead = f"that at step {state.best.env_steps:,} (return {show_return(state.best.mean)})"
    else:
        instead = "the next that is evaluated"
        state.finished = False
    yield f"no whole copy of the best checkpoint (return {show_return(lost.mean)}) is left, so the best is {instead}"


def keep_for_good(store: CheckpointStore, path: Path) -> Path:
    """Gives weights that have been the best a name that is never pruned or replaced, and returns it."""
    kept = store.directory.named_checkpoint(f"best-until-{time.strftime('%Y%m%d-%H%M%S')}")
    while kept.exists() and not is_same_file(kept, path):
        kept = kept.with_stem(f"{kept.stem}+")
    link_atomically(kept, path)
    return kept


def forget_best(state: RunState, directory: RunDirectory) -> None:
    """Forgets the best and every other score, and deletes the files that name the best."""
    state.best = None
    state.finished = False
    for member in state.members:
        member.scores = []
        member.new_scores = []
    state.league = LeagueState(players={name: each for name, each in state.league.players.items() if each.in_pool})
    for path in (directory.named_checkpoint("best"), *directory.policy_links("best")):
        path.unlink(missing_ok=True)
    directory.best_copy.unlink(missing_ok=True)
    remove_listed(directory, directory.best_config)


def is_scored_by(description: Description, score: Score) -> bool:
    """Says whether a checkpoint may be the one that earned a score. Release 0.1 did not write its steps."""
    is_of_term = (description.member, description.version.epoch) == (score.member, score.epoch)
    return is_of_term and description.env_steps in (None, score.env_steps)


def _restore(score: Score, store: CheckpointStore) -> Path | None:
    """Puts a score's numbered checkpoint back from a whole twin, and returns the twin."""
    directory = store.directory
    saved = directory.new_checkpoint(score.checkpoint, score.member, score.env_steps)
    copied = copied_score(directory)
    twins = [directory.best_copy] if copied and copied.checkpoint == score.checkpoint else []
    with suppress(InputError):
        if is_scored_by(read_description(directory.named_checkpoint("best")), score):
            twins.append(directory.named_checkpoint("best"))
    for twin in twins:
        if problem_with(twin) is None:
            try:
                link_atomically(saved.path, twin)  # which needs no room; the copy is made again afterwards
            except OSError:
                saved = saved._replace(path=twin)
            store.add(saved)
            return twin
    return None


def _clear_names(store: CheckpointStore) -> Iterator[str]:
    """Moves away what is left of a best that is lost. Nothing is deleted that might be of use."""
    directory = store.directory
    for path in (directory.named_checkpoint("best"), directory.best_copy):
        if not path.exists() or any(is_same_file(path, saved.path) for saved in store.saved.values()):
            continue
        problem = problem_with(path)
        yield store.put_aside(problem if isinstance(problem, DamagedError) else DamagedError(path, "it cannot be used"))
    with suppress(OSError):  # the next best's takes its place
        remove_listed(directory, directory.best_config)
