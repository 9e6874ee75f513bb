"""Gives a run its own copy of the demonstrations, which is all that its processes ever read of them."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from common.checksums import DamagedError, TensorPieces, check_tensors, write_tensors
from common.config import Config
from common.data.codec import Array
from common.data.layout import Layout
from common.data.sizes import check_batch_fits
from common.data.spec import EnvSpec
from common.errors import InputError
from common.policy.batches import read_masks, scale_actions
from common.runs.demonstrations import METADATA_KEY, Contents, check_fit
from covey.demonstrations.episodes import Demonstrations, Episode, check_spaces, episode_columns
from covey.demonstrations.reading import read_for
from evolver.storage.planning import Plan
from replay.persistence import dump


def add_demonstrations(plan: Plan, spec: EnvSpec | None) -> EnvSpec:
    """Has the plan write the copy, unless its run has a whole one of the same paths. Gives the spec of that copy.

    `spec` is the environment's, if it could be opened here.
    """
    config, copy = plan.config, plan.directory.demonstrations
    damage = None
    try:
        if copy.exists() and (kept := Contents.read(copy)).paths == config.demonstrations.path:
            check_tensors(copy)
            if spec:
                check_fit(kept.spec, spec, f"demonstrations.path: {kept.first_episode}")
            return kept.spec
    except DamagedError as error:
        damage = f"{error}, so it is made again from demonstrations.path"
    try:
        demonstrations, spec = read_checked(config, spec)
    except InputError as error:
        raise InputError(f"{damage}, but that fails; {error}" if damage else str(error)) from error
    if config.is_offline:
        plan.check_spec(spec)
    demonstrations.notes.extend(filter(None, [damage, _late_for_cloning(plan)]))
    plan.further_files.append(partial(write_copy, copy, demonstrations, spec, config.demonstrations.path))
    return spec


def read_checked(config: Config, spec: EnvSpec | None) -> tuple[Demonstrations, EnvSpec]:
    """Reads `demonstrations.path`, and checks that the run can learn from it. Gives `spec`, or else their own."""
    try:
        demonstrations = read_for(config, config.demonstrations.path)
        if spec:
            check_spaces(demonstrations.episodes, spec, "the environment")
        ignores_rewards = config.algorithm.only_imitates or (config.gail.is_on and not config.gail.reward_weight)
        unrewarded = next((episode for episode in demonstrations if episode.rewards is None), None)
        if unrewarded and not (ignores_rewards or config.needs.on_policy):
            raise InputError(
                f"{unrewarded.name}: it has no rewards, which the critics of {config.algorithm.name} would learn from; "
                "use bc, gail or an on-policy algorithm"
            )
    except InputError as error:
        raise InputError(f"demonstrations.path: {error}") from error
    spec = spec or demonstrations.spec
    demonstrations.notes.extend(_doubts(config, demonstrations, spec))
    if config.is_offline:
        spec.check_trainable(config)
        check_batch_fits(config, Layout.of(config, spec))
    return demonstrations, spec


def _doubts(config: Config, demonstrations: Demonstrations, spec: EnvSpec) -> Iterator[str]:
    unmasked = next((episode for episode in demonstrations if episode.masks is None), None)
    if unmasked and spec.masked and not isinstance(spec.mask_from, tuple):
        yield f"{unmasked.name} has no action masks, so in such episodes every choice counts as legal"
    if (repeat := config.env.abilities.action_repeat) > 1:
        yield f"each demonstrated step is taken to last {repeat} of the environment's, as env.action_repeat says"


def _late_for_cloning(plan: Plan) -> str | None:
    """Gives a note for a run that is resumed with new demonstrations, after its cloning term has faded."""
    shown = plan.config.demonstrations
    steps = max((saved.env_steps for saved in plan.directory.saved_checkpoints()), default=0)
    if not (shown.cloning_weight and isinstance(shown.cloning_until, int) and steps >= shown.cloning_until):
        return None
    return f"the run is at step {steps:,}, so it will not clone them unless demonstrations.cloning_until is raised"


def write_copy(path: Path, demonstrations: Demonstrations, spec: EnvSpec, sources: list[str]) -> None:
    """Writes the episodes as a replay dump of this spec, an episode at a time."""
    episodes = demonstrations.episodes
    steps = demonstrations.steps
    layout = Layout.plain(spec)
    tensors: dict[str, Array | TensorPieces] = {
        "episode": np.arange(len(episodes)),
        "first_step": np.zeros(len(episodes), np.int64),
        "length": np.array([len(each) for each in episodes], np.int32),
        "ending": np.array([each.ending for each in episodes], np.int8),
    }
    for name, column in layout.columns.items():
        rows = steps + (len(episodes) if name in layout.per_observation else 0)
        tensors[name] = TensorPieces((rows, *column.shape), np.dtype(column.dtype), _column(name, episodes, layout))
    contents = Contents(
        paths=sources,
        spec=spec,
        first_episode=episodes[0].name,
        episodes=len(episodes),
        steps=steps,
        notes=[f"the demonstrations are {demonstrations}", *demonstrations.notes],
    )
    header = {"format": dump.PLAIN_FORMAT, "spec": json.loads(spec.to_json())}
    metadata = {dump.METADATA_KEY: json.dumps(header), METADATA_KEY: contents.model_dump_json(exclude_defaults=True)}
    write_tensors(path, tensors, metadata, lambda _: None)


def _column(name: str, episodes: list[Episode], layout: Layout) -> Iterator[Array]:
    spec = layout.spec
    for episode in episodes:
        if name in episode.columns:
            values = episode.columns[name]
        elif name == "mask":
            is_within = (
                isinstance(spec.mask_from, tuple)
                and "/".join(["observation", *map(str, spec.mask_from)]) in episode.columns
            )
            values = read_masks(
                spec if is_within else spec.changed(mask_from="info"), episode.observations, None, len(episode) + 1
            )
            values[-1] = True
        elif name == "reward":
            values = np.zeros(len(episode))
        else:
            actions = {key: episode.columns[key] for key in episode_columns(spec)[1]}
            values = np.nan_to_num(scale_actions(spec, actions)[name])
        yield np.ascontiguousarray(values, layout.columns[name].dtype)
