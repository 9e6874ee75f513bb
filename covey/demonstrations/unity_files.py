"""Reads the .demo files of Unity's Demonstration Recorder.

Such a file is a row of protobuf messages, each after its length: a header, from byte 33 the behaviour's parameters, and
then a record for each decision of one agent. The reward and the ending that follow an action are in the next record.
"""

import io
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from actor.environments.unity.behaviors import Behavior, BehaviorSpec
from common.config.demonstrations import UnityActions
from common.config.environments import UnityConfig
from common.data.chunks import RUNNING, TERMINATED, TRUNCATED
from common.data.codec import Columns
from common.data.spec import EnvSpec
from common.data.unity_package import UNKNOWN, UnityPackage
from common.errors import InputError
from common.policy.batches import RowError, read_values
from covey.demonstrations.episodes import Demonstrations, checked_episode, naming

_PARAMETERS_AT = 33
_NEWEST_VERSION = 1


def read_demo(path: Path, config: UnityConfig, actions_in: UnityActions = "auto") -> Demonstrations:
    """Gives a file's episodes. Its sensors are read as those of a scene with this config would be."""
    try:
        file = io.BytesIO(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    header = _next(file, "demonstration_meta", "DemonstrationMetaProto")
    file.seek(_PARAMETERS_AT)
    parameters = _next(file, "brain_parameters", "BrainParametersProto")
    if header is None or parameters is None or header.number_steps < 1:
        raise InputError(f"{path} is cut off before episode 0, is empty, or is no demonstration of Unity's")
    if header.api_version > _NEWEST_VERSION:
        raise InputError(f"{path} has version {header.api_version}, but Covey reads up to {_NEWEST_VERSION}")
    by_episode = list(_records_by_episode(file, header.number_steps, path))
    with naming(f"{path}, episode 0"):
        behavior = Behavior(BehaviorSpec(parameters, by_episode[0][0].agent_info, UnityPackage(UNKNOWN)), config)
        spec = behavior.describe().changed(unity_package="")

    notes = list(_doubts(path, behavior, config))
    lags = _actions_lag(behavior.name, by_episode) if actions_in == "auto" else actions_in == "next_record"
    if actions_in == "auto":
        where = "the record after its observation, as Unity writes them" if lags else "its observation's own record"
        notes.append(f"{path}: each action is read from {where} (demonstrations.unity_actions)")
    episodes = []
    clipped = 0
    for number, records in enumerate(by_episode):
        if len(records) > 1:  # otherwise it has no step
            name = f"{path}, episode {number}"
            with naming(name):
                columns, beyond = _columns(behavior, spec, records, lags)
            clipped += beyond
            episodes.append(checked_episode(name, spec, columns, _ending(records[-1].agent_info)))
    if clipped:
        notes.append(f"{path} has {clipped:,} actions beyond -1 to 1, which are clipped, as a policy's always are")
    return Demonstrations(episodes, notes)


def _next(file: io.BytesIO, module: str, kind: str) -> Any:
    """Gives the next message, or None if it is not all there."""
    message_class = getattr(import_module(f"mlagents_envs.communicator_objects.{module}_pb2"), kind)
    length = 0
    for shift in range(0, 35, 7):  # a varint, which protobuf has a function for only from 5.28
        if not (byte := file.read(1)):
            return None
        length |= (byte[0] & 127) << shift
        if byte[0] < 128:
            break
    data = file.read(length)
    try:
        return message_class.FromString(data) if len(data) == length else None
    except DecodeError:
        return None


def _records_by_episode(file: io.BytesIO, count: int, path: Path) -> Iterator[list[Any]]:
    """Yields the records of each episode, with the one that ends it. The recording may stop within the last."""
    records: list[Any] = []
    episode = 0
    for position in range(count):
        if (record := _next(file, "agent_info_action_pair", "AgentInfoActionPairProto")) is None:
            raise InputError(
                f"{path}, episode {episode}, step {len(records)}: the file is cut off or damaged here, after "
                f"{position:,} of its {count:,} records"
            )
        records.append(record)
        if record.agent_info.done or position == count - 1:
            yield records
            records = []
            episode += 1


def _actions_lag(behavior: str, by_episode: list[list[Any]]) -> bool:
    """Says whether each record holds the action that led to it, and not the one that was taken from it.

    The recorder writes a record before the decision is made, so its files lag. It names the team, and opens an episode
    with an action of zeros or with the last one again. Files from converters and from scripts do not lag.
    """
    openers = [_action(records[0]) for records in by_episode]
    closers = [_action(records[-1]) for records in by_episode]
    # The first opener says little if there are others, since a recording may begin within an episode.
    pairs = list(zip(openers[1:], closers, strict=False)) or [(openers[0], [])]
    opens_idle = all(not any(opener) or opener == before for opener, before in pairs)
    has_zeros = any(not any(opener) for opener, _ in pairs)
    return "?team=" in behavior and opens_idle and has_zeros and any(map(any, closers))


def _action(record: Any) -> list[float]:
    action = record.action_info
    return [*action.continuous_actions, *action.discrete_actions] or list(action.vector_actions_deprecated)


def _columns(behavior: Behavior, spec: EnvSpec, records: list[Any], lags: bool) -> tuple[Columns, int]:
    """Also gives the number of steps with a continuous action beyond -1 to 1."""
    agents = [record.agent_info for record in records]
    rows = [_action(record) for record in (records[1:] if lags else records[:-1])]
    for step, row in enumerate(rows):
        if len(row) != (size := spec.continuous + len(spec.branches)):
            raise RowError(step, len(rows), f"the action has {len(row)} values, but the behaviour's has {size}")
    continuous, discrete = np.split(np.array(rows, np.float32), [spec.continuous], axis=1)
    parts = [part for part in (continuous.clip(-1, 1), discrete) if part.size]
    actions = read_values(spec.action, "action", tuple(parts) if len(parts) > 1 else parts[0])
    rewards = np.array([agent.reward for agent in agents[1:]], np.float64)
    rewards[0] += agents[0].reward  # it came before any action, but Unity counts it in the return
    return behavior.observe(agents) | actions | {"reward": rewards}, int((np.abs(continuous) > 1).any(1).sum())


def _ending(agent: Any) -> int:
    if not agent.done:
        return RUNNING
    return TRUNCATED if agent.max_step_reached else TERMINATED


def _doubts(path: Path, behavior: Behavior, config: UnityConfig) -> Iterator[str]:
    for sensor in behavior.sensors:
        yield from sensor.doubts
        if sensor.order_depends_on_version and config.raw_order == "auto":
            yield (
                f"{path} does not say which version of ML-Agents wrote it, so {sensor.name} is read as up to 4.0.0; "
                "for a later one, set env.raw_order: as_declared"
            )
