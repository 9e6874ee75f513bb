"""The worked examples in the data path's docstrings, with the same numbers."""

import numpy as np
from gymnasium import spaces
from offline import toy_config

from actor.collection.chunker import Chunker
from actor.environments.gymnasium.spaces import describe
from actor.environments.interface import Outcome, Rows, Tick
from common.data.chunks import RUNNING, TERMINATED, Chunks
from common.data.layout import Layout
from common.data.window import Window
from replay.buffer.storage import NO_ROW, Storage
from replay.rollouts.cutting import RolloutCutter

CONFIG = toy_config("Tagged")
LAYOUT = Layout.of(CONFIG, describe(spaces.Box(0, 99, ()), spaces.Box(-1, 1, (1,))))
A0, A1, A2, A3, A4, B0, B1 = 10, 11, 12, 13, 14, 20, 21


def chunks_of(observations, endings):
    """Each step's reward and action are its position in the message."""
    lengths = np.int32([len(each) - 1 for each in observations])
    steps = np.arange(lengths.sum(), dtype=np.float32)
    columns = {"observation": np.float32(np.concatenate(observations)), "reward": steps, "continuous": steps[:, None]}
    return Chunks(np.arange(len(lengths)), np.zeros(len(lengths), int), lengths, np.int8(endings), columns)


def test_the_example_of_taking_chunks():
    def logged(episodes, log_rows):
        """Observation, reward and action are all the number of the log's row."""
        values = np.float32(log_rows)
        return Rows(np.array(episodes), {"observation": values}, values), {"continuous": values[:, None]}

    chunker = Chunker(CONFIG, LAYOUT)
    chunker.add_decisions(*logged([7, 8], [0, 1]))
    final, _ = logged([8], [2])
    chunker.add_endings(Tick(Rows.blank(LAYOUT.spec), final, [Outcome(8, True, 0, 1)]), {})
    chunker.add_decisions(*logged([7], [3]))
    chunker.add_decisions(*logged([7], [4]))

    chunks = chunker.take()
    assert chunks.episode.tolist() == [7, 8]
    assert chunks.length.tolist() == [2, 1]
    assert chunks.ending.tolist() == [RUNNING, TERMINATED]
    assert chunks.columns["observation"].tolist() == [0, 3, 4, 1, 2]
    assert chunks.columns["continuous"][:, 0].tolist() == [0, 3, 1]
    assert chunks.columns["reward"].tolist() == [3, 4, 2]

    chunker.add_decisions(*logged([7], [5]))
    following = chunker.take()
    assert following.first_step.tolist() == [2]
    assert following.columns["observation"].tolist() == [4, 5]
    assert following.columns["continuous"][:, 0].tolist() == [4]


def example_storage():
    storage = Storage(LAYOUT, Window(1, 1, 2), capacity=6)
    first = storage.append(chunks_of([[A0, A1, A2], [B0, B1]], [RUNNING, TERMINATED]), np.array([NO_ROW, NO_ROW]))
    second = storage.append(chunks_of([[A2, A3, A4]], [RUNNING]), np.array([2]))
    return storage, first, second


def test_the_example_of_appending_to_storage():
    storage, first, second = example_storage()
    assert [each.tolist() for each in first] == [[0, 1, 2, 3, 4], [2, 4], [0, 3]]
    assert [each.tolist() for each in second] == [[5, 0], [6], [1, 2]]
    assert storage.ids(np.array([2, 5, 0])).tolist() == [2, 5, 6]


def test_the_example_of_reading_windows():
    storage, _, _ = example_storage()
    assert storage.columns["observation"].tolist() == [A4, A1, A2, B0, B1, A3]
    windows = storage.windows(np.array([2, 3]))
    assert windows["observation"].tolist() == [[A1, A2, A3, A4], [B0, B0, B1, B1]]
    assert windows["valid"].tolist() == [[True, True, True, True], [False, True, True, False]]
    assert windows["terminal"].tolist() == [False, True]


def test_the_example_of_cutting_a_rollout():
    chunks = chunks_of([[0, 1, 2, 3], [4, 5]], [RUNNING, TERMINATED])
    windows = RolloutCutter(LAYOUT, Window(0, 2, 1)).cut("writer", chunks)
    assert windows["observation"].tolist() == [[0, 1, 2], [2, 3, 3], [4, 5, 5]]
    assert windows["reward"][:, 1:].tolist() == [[0, 1], [2, 2], [3, 3]]
    assert windows["reward"][1, 0] == 1
    assert windows["valid"].tolist() == [[True, True, True], [True, True, False], [True, True, False]]
    assert windows["terminal"].tolist() == [False, False, True]
