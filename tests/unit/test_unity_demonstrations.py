"""Unity's .demo files: some that are written here, and the recordings of ML-Agents' examples if they are at hand."""

import io
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box

import covey
from common.errors import InputError

pytest.importorskip("actor.environments.unity")  # which makes the messages of ML-Agents importable

RECORDINGS = Path(__file__).parents[3] / "shared/unity-demos"
needs_recordings = pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the recordings of ML-Agents are not here")


def put(message, file):
    assert message.ByteSize() < 128  # so that its length is one byte
    file.write(bytes([message.ByteSize()]) + message.SerializeToString())


def written(name, actions):
    """A file with two episodes of two steps, the second interrupted. Record i observes i, and is paid i."""
    from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto
    from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
    from mlagents_envs.communicator_objects.demonstration_meta_pb2 import DemonstrationMetaProto

    file = io.BytesIO()
    put(DemonstrationMetaProto(api_version=1, number_steps=6), file)
    file.seek(33)
    hybrid = {"num_continuous_actions": 1, "num_discrete_actions": 1, "discrete_branch_sizes": [5]}
    put(BrainParametersProto(brain_name=name, action_spec=hybrid), file)
    for index, action in enumerate(actions):
        seen = [{"shape": [1], "float_data": {"data": [index]}}]
        agent = {"observations": seen, "reward": index % 3, "done": index % 3 == 2, "max_step_reached": index == 5}
        taken = {"continuous_actions": [action / 4], "discrete_actions": [action]}
        put(AgentInfoActionPairProto(agent_info=agent, action_info=taken), file)
    Path("played.demo").write_bytes(file.getvalue())
    return Path("played.demo")


@pytest.mark.parametrize(("name", "actions"), [("Cart?team=0", [0, 1, 2, 0, 3, 4]), ("Cart", [1, 2, 0, 3, 4, 0])])
def test_each_action_goes_with_the_observation_that_it_answered(name, actions):
    first, second = covey.read_demonstrations(written(name, actions))
    assert [each.actions[1].ravel().tolist() for each in (first, second)] == [[1, 2], [3, 4]]
    assert (second.actions[0].tolist(), second.observations[0].tolist()) == ([[0.75], [1]], [[3], [4], [5]])
    assert (first.rewards.tolist(), first.terminated, second.truncated) == ([1, 2], True, True)


def test_a_cut_off_file_or_a_bad_action_names_the_episode():
    path = written("Cart", [1, 2, 0, 3, 4, 0])
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match="episode 1, step 2: the file is cut off"):
        covey.read_demonstrations(path)
    with pytest.raises(InputError, match="episode 1, step 1"):
        covey.read_demonstrations(written("Cart", [1, 2, 0, 3, 5, 0]))


@needs_recordings
@pytest.mark.parametrize(
    ("name", "finished", "interrupted", "mean_return", "lags"),
    [
        ("3DBall", 0, 0, None, False),
        ("Basic", 10, 0, 0.930, False),
        ("CrawlerDyn", 2, 1, 400.678, False),
        ("Food", 3, 3, 19.333, False),
        ("Pyramid", 9, 0, 1.808, True),
        ("Grid", 13, 0, 0.980, True),
    ],
)
def test_a_real_recording_has_its_episodes_and_returns(name, finished, interrupted, mean_return, lags):
    episodes = covey.read_demonstrations(RECORDINGS / f"Expert{name}.demo")
    assert (len(episodes.returns), sum(each.truncated for each in episodes)) == (finished, interrupted)
    assert episodes.mean_return == pytest.approx(mean_return, abs=5e-4)
    assert any("the record after" in note for note in episodes.notes) == lags


@pytest.mark.slow
@needs_recordings
def test_a_clone_of_3dball_predicts_unseen_actions_better_than_their_mean():
    (episode,) = covey.read_demonstrations(RECORDINGS / "Expert3DBall.demo")
    (seen,), actions, cut = episode.observations, episode.actions, len(episode) * 4 // 5
    covey.write_demonstrations(
        "shown", observations=seen[: cut + 1], actions=actions[:cut], action_space=Box(-1, 1, (2,))
    )
    covey.train({"demonstrations": "shown", "algorithm.name": "bc", "stop.updates": 3000}, "run", quiet=True)
    error = np.square(covey.load_policy("run").act_batch(seen[cut:-1]) - actions[cut:]).mean()
    assert error < actions[cut:].var(axis=0).mean()
