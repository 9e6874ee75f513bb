"""Finds one policy's checkpoint in a run that may have trained several."""

import logging
from contextlib import suppress
from pathlib import Path

from common.data.game import listed
from common.errors import InputError, shorten, suggest
from common.files import user_path
from common.runs.checkpoint import check_checkpoint, read_description
from common.runs.directory import RunDirectory, find_checkpoint

log = logging.getLogger(__name__)


def find_policy(
    run: str | Path, which: str | int = "best", policy: str | None = None, with_state: bool = False
) -> Path:
    """Works as `find_checkpoint` does. `policy` is needed only if the run has trained several."""
    directory = RunDirectory(user_path(run))
    if names := trained_policies(directory):
        if policy is None:
            raise InputError(f"{run} has trained the policies {listed(names)}; name one with --policy, or policy=")
        return _among_several(directory, _known_name(run, policy, names), str(which).strip().lower(), with_state)
    path = _instead_of_an_exploiter(directory, find_checkpoint(run, which, with_state))
    if policy is not None:
        if (name := read_description(path).policy) is None:
            raise InputError(f"{run} has one policy, which has no name; leave out --policy, or policy=")
        _known_name(run, policy, [name])
    return path


def find_policies(run: str | Path, which: str | int = "best") -> list[Path]:
    """Returns that checkpoint of each policy that a run has trained."""
    names = trained_policies(RunDirectory(user_path(run)))
    return [find_policy(run, which, name) for name in names] or [find_policy(run, which)]


def trained_policies(directory: RunDirectory) -> list[str]:
    """Lists the policies of a run that trains several. For any other run, the list is empty."""
    for path in directory.policy_links():
        with suppress(InputError):  # whoever needs that file reports its damage
            if game := read_description(path).game:
                return game.trained
    return []


def _known_name(run: str | Path, policy: object, names: list[str]) -> str:
    wanted = str(policy).strip()
    if found := next((name for name in names if name.lower() == wanted.lower()), None):
        return found
    raise InputError(f"{run} has no trained policy {shorten(wanted)!r}; {suggest(wanted, names)}")


def _among_several(directory: RunDirectory, policy: str, which: str, with_state: bool) -> Path:
    """Policies are saved at different steps, so a step stands for this policy's last checkpoint up to it."""
    named = directory.named_checkpoint(which, policy)
    if which == "best" and named.exists():
        check_checkpoint(named, with_state)  # no other checkpoint may pass for the best
        return named
    own = [each for each in directory.saved_checkpoints() if _policy_in(each.path) == policy]
    if not own:
        raise InputError(f"{directory.path} has no checkpoint of {policy} yet")
    if which not in ("best", "latest"):
        asked = find_checkpoint(directory.path, which)
        step = next(each.env_steps for each in directory.saved_checkpoints() if each.path == asked)
        return ([each for each in own if each.env_steps <= step] or own[:1])[-1].path
    if which == "best" and directory.named_checkpoint("best").exists():
        log.warning("%s has no best checkpoint of %s, so the latest is used", directory.path, policy)
    latest = directory.named_checkpoint("latest", policy)
    try:
        check_checkpoint(latest, with_state)
    except InputError as problem:
        log.warning("%s; %s is used instead", problem, own[-1].path.name)
        return own[-1].path
    return latest


def _instead_of_an_exploiter(directory: RunDirectory, path: Path) -> Path:
    """An exploiter may have been saved at the same step as the policy that a step names."""
    saved = directory.saved_checkpoints()
    steps = [each.env_steps for each in saved if each.path == path]
    twins = [each.path for each in reversed(saved) if each.env_steps in steps]
    return next((each for each in twins if _policy_in(each)), path) if twins[1:] else path


def _policy_in(path: Path) -> str | None:
    """An exploiter's checkpoint does not stand for its policy."""
    try:
        description = read_description(path)
    except InputError as error:
        log.warning("%s; it is passed over", error)
        return None
    return None if (description.progress or {}).get("member", {}).get("is_exploiter") else description.policy
