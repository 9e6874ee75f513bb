"""A round's minibatches and observations are read in bounded pieces, which must change nothing."""

import numpy as np
import pytest
import torch
from offline import Offline

from common.errors import InputError
from learner.data import minibatches
from learner.data.minibatches import Batches, shuffled_epochs
from learner.data.tensors import to_tensors
from learner.update import observing
from learner.update.devices import choose_threads


def tagged_round(windows, batch_size, epochs, window_bytes=1):
    columns = {
        "valid": torch.ones(1, windows, 3, dtype=torch.bool),
        "tag": torch.arange(windows)[None],
        "image": torch.zeros(1, windows, window_bytes, dtype=torch.uint8),
    }
    return Batches.of_round(columns, shuffled_epochs(windows, batch_size, epochs))


def tags(batches):
    return torch.stack([torch.where(batch["valid"].any(1), batch["tag"], -1) for batch in batches])


def test_a_round_is_gathered_in_pieces_that_do_not_grow_with_its_epochs():
    batches = tagged_round(windows=41, batch_size=4, epochs=10, window_bytes=100_000)
    assert tags(batches).equal(batches.order)
    assert max(batch["image"].untyped_storage().nbytes() for batch in batches) <= minibatches._GATHERED_BYTES
    assert tags(batches.first(13)).equal(batches.order[:13])


def test_the_ranks_parts_make_up_each_minibatch_and_hold_only_what_they_read():
    batches = tagged_round(windows=41, batch_size=7, epochs=1)
    parts = [batches.part(rank, 3) for rank in range(3)]
    assert torch.cat([tags(part) for part in parts], dim=1).equal(batches.order)
    assert sum(part.columns["tag"].numel() for part in parts) == 41 + 1


@pytest.mark.parametrize("order", [[[0, 5]], [[-6, 0]], [0, 1], [[0.0, 1.0]], [[]]])
def test_an_order_that_does_not_fit_the_round_is_refused(order):
    with pytest.raises(InputError, match="`minibatches`"):
        Batches.of_round({"valid": torch.ones(1, 5, 3, dtype=torch.bool)}, torch.tensor(order))


def test_the_normaliser_sees_each_real_step_once_whatever_the_pieces(monkeypatch):
    monkeypatch.setattr(observing, "_VALUES_AT_ONCE", 10)
    offline = Offline("Reach", algorithm__name="ppo")
    round_ = offline.batches()
    observing.observe(offline.algorithm, round_)
    (name,) = offline.algorithm.inputs.normalized
    real = round_[name][:, :, :-1][round_["valid"][:, :, 1:]].double()
    normalizer = offline.algorithm.inputs.parts[0].normalizer
    assert normalizer.count == len(real) < round_["valid"][:, :, 1:].numel()
    torch.testing.assert_close([normalizer.mean, normalizer.variance], [real.mean(0), real.var(0, correction=0)])


def test_arrays_are_shared_only_when_asked_and_safe():
    arrays = {"own": np.zeros(4), "message": np.frombuffer(bytes(32)), "strided": np.zeros(8)[::2]}
    for copy, shared in ((True, []), (False, ["own"])):
        tensors = to_tensors(arrays, copy=copy)
        assert [name for name in arrays if np.shares_memory(tensors[name].numpy(), arrays[name])] == shared


@pytest.mark.parametrize(
    ("overrides", "threads"),
    [({}, 8), ({"algorithm__overlap": True}, 2), ({"algorithm__batch_size": 8}, 1), ({"learner__threads": 3}, 3)],
)
def test_a_learner_with_enough_work_takes_the_cores_of_actors_that_wait_for_it(overrides, threads, monkeypatch):
    monkeypatch.setattr("learner.update.devices.available_cores", lambda: 8)
    offline = Offline("Reach", algorithm__name="ppo", **{"algorithm__batch_size": 50_000} | overrides)
    assert choose_threads(offline.algorithm, actors_nearby=6, learners_nearby=1) == threads
