"""Exploration bonuses and representation losses."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch
from offline import Offline
from PIL import Image

from common.policy.agents import Agents
from common.policy.runtime import OnnxRuntime
from common.runs.checkpoint import Checkpoint
from learner.networks.augmentation import Augmentation
from learner.networks.heads import Action
from learner.optimization import gating
from learner.training.pictures import reconstructions

PREDICTION = {"prediction": {"transition": True, "reward": True, "observation": True}}
EVERYTHING = PREDICTION | {
    "rnd": {"candidates": 3, "bonus": 0.1},
    "curiosity": {"model": "inverse"},
    "views": {"method": "atc", "noise": 0.05, "q_agreement": 0.5},
}


def test_novelty_falls_on_visited_states_and_stays_high_elsewhere():
    offline = Offline("Reach", rnd__bonus=0.1, network__hidden=[96]).collect()
    offline.engine.prepare(offline.batches(10))  # which fits the normaliser
    rnd, batch = offline.algorithm.auxiliaries.parts["rnd"], offline.first_batch()
    visited, action = batch.trained(batch.observations("observation")), offline.algorithm.taken_actions(batch)

    def novelty():
        return [
            rnd.novelty(offline.algorithm.inputs({"observation": each}), action).mean().item()
            for each in (visited, visited + 0.9)
        ]

    before = novelty()
    offline.train(500)
    here, elsewhere = novelty()
    assert here < before[0] / 10
    assert elsewhere > max(10 * here, before[0] / 4)


@pytest.mark.parametrize("toy", ["Reach", "Masked"])
def test_the_policy_graph_takes_the_most_novel_candidate_by_the_trained_predictor(toy):
    offline = Offline(toy, rnd__candidates=8, actor__noise_correlation=0).collect()
    offline.train(30)
    algorithm, policy = offline.algorithm, offline.member.policy()
    assert any(name.startswith("auxiliaries.parts.rnd.predictor") for name in policy.variables)
    observed = {
        name: column[0, :, 0] for name, column in offline.batches().items() if name in offline.layout.per_observation
    }
    inputs = {}

    class Spy(OnnxRuntime):
        def run(self, given):
            inputs.update({name: torch.tensor(array) for name, array in given.items()})
            return super().run(given)

    agents = Agents.exploring(offline.config, offline.spec, np.random.default_rng(0))
    taken = agents.act(Spy(policy), np.arange(64), {name: column.numpy() for name, column in observed.items()})
    noises = {
        name: torch.cat([inputs[name], inputs[f"more_{name}"]], 1).chunk(8, 1)
        for name in ("normal", "gumbel")
        if name in inputs
    }
    plain = {name: tensor for name, tensor in inputs.items() if not name.startswith("more_")}
    with torch.no_grad():
        candidates = [algorithm.act(plain | {name: each[k] for name, each in noises.items()}) for k in range(8)]
        actions = [
            Action(each["continuous"], algorithm.trunk.one_hot(each["discrete"]) if "discrete" in each else None)
            for each in candidates
        ]
        best = torch.stack(
            [algorithm.auxiliaries.parts["rnd"].novelty(algorithm.inputs(inputs), each) for each in actions]
        ).argmax(0)
    assert len(set(best.tolist())) > 4
    for name, found in taken.items():
        np.testing.assert_allclose(found, [candidates[k][name][row] for row, k in enumerate(best)], atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [{"rnd__bonus": 0.5}, *({"curiosity": {"model": each, "strength": 0.5}} for each in ("forward", "inverse"))],
)
def test_a_bonus_reaches_the_targets_but_no_stored_reward_and_no_evaluation(settings):
    offline = Offline("Constant", algorithm__gamma=0, algorithm__n_step=1, **settings).collect()
    batches = offline.batches()
    given = batches["reward"].clone()
    targets, target = [], offline.algorithm.soft_target
    offline.algorithm.soft_target = lambda *arguments: targets.append(target(*arguments)) or targets[-1]
    offline.engine.update(batches)
    assert targets[0].mean().std() > 0.1
    assert targets[0].mean().mean() == pytest.approx(1, abs=1e-4)
    assert batches["reward"].equal(given)
    assert set(offline.table.storage.episodes().columns["reward"]) == {1}
    assert offline.score(10) == 5


def test_a_bonus_reaches_ppos_advantages_and_favours_what_is_novel():
    offline = Offline("Constant", algorithm__name="ppo", algorithm__gamma=0, rnd__bonus=0.5)
    offline.train(100)
    batch, ppo, estimates = offline.first_batch(), offline.algorithm, []
    batch.columns["observation"][0] += 0.5
    gae = ppo.gae
    ppo.gae = lambda *arguments: estimates.append(gae(*arguments)) or estimates[-1]
    ppo(batch)
    targets = estimates[0].value_target
    assert targets[batch.valid].mean() == pytest.approx(1, abs=1e-4)
    assert targets[0, 0] > 2 > targets[1:].max()


@pytest.mark.parametrize("model", ["forward", "inverse"])
def test_curiosity_is_drawn_to_steps_that_break_the_usual_dynamics(model):
    offline = Offline("Slide", curiosity__model=model, algorithm__n_step=1).collect(100)
    offline.train(300)
    batch, curiosity = offline.first_batch(), offline.algorithm.auxiliaries.parts["curiosity"]
    batch.columns["continuous"][:8] *= -1
    bonus = curiosity(offline.algorithm, batch, offline.algorithm.features(batch)).bonus
    assert bonus[:8].mean() > 0.5
    assert bonus[8:].max() < 0


@pytest.mark.parametrize("method", ["byol", "atc"])
def test_views_come_together_without_collapsing(method):
    settings = {"views": {"method": method, "shift": 1, "noise": 0.05, "gate": False}, "algorithm__tau": 0.05}
    offline = Offline("Lamp", **settings).collect()
    first, last = offline.engine.update(offline.batches()).metrics, offline.train(200).metrics
    assert first["views_similarity"] < 0.3
    assert last["views_similarity"] > 0.6
    assert last["views_spread"] > 0.5, "one embedding for everything has a spread of 0, and the most is 1"
    assert last["views_loss"] < first["views_loss"]


def test_q_agreement_brings_the_views_values_together():
    gaps = []
    for weight in (1e-9, 10):
        offline = Offline("Picture", views={"method": "byol", "shift": 4, "q_agreement": weight}).collect()
        offline.train(100)
        gaps.append(np.mean([offline.train(10).metrics["q_disagreement"] for _ in range(3)]))
    assert gaps[1] < gaps[0] / 3


def test_the_gate_blocks_an_opposing_gradient_and_scales_an_agreeing_one():
    main, weight = [torch.tensor([3.0, 0]), torch.tensor([4.0])], torch.tensor(0.5)
    agreeing, opposing = [torch.tensor([0, 6.0]), torch.tensor([8.0])], [torch.tensor([0, 6.0]), torch.tensor([-8.0])]
    assert (
        gating.auxiliary_multiple(main, agreeing, weight, gated=True)
        == gating.auxiliary_multiple(main, opposing, weight, gated=False)
        == 0.25
    )
    assert gating.auxiliary_multiple(main, opposing, weight, gated=True) == 0


@pytest.mark.parametrize(("sign", "gate", "multiple"), [(1, True, 2), (-1, True, 1), (-1, False, 0)])
def test_in_an_update_the_gate_decides_what_reaches_the_encoder(sign, gate, multiple):
    gradients = []
    for weight in (0, 1):
        offline = Offline("Picture", prediction={"reward": True, "gate": gate, "weight": weight}).collect()

        def replace_loss(module, inputs, losses):
            losses.by_group["prediction_reward"] = sign * 7 * losses.by_group["critic"]

        offline.algorithm.register_forward_hook(replace_loss)
        offline.engine.update(offline.batches())
        gradients.append(offline.engine.state()["optimiser/trunk.encoder.parts.0.0.weight/mean"])
    assert gradients[0].any()
    np.testing.assert_allclose(gradients[1], multiple * gradients[0], atol=1e-6)


def test_a_part_hidden_from_the_policy_is_reconstructed_from_the_image_and_pictured():
    settings = {"prediction": {"observation": True, "hidden_parts": "lit", "gate": False}}
    offline = Offline("Lamp", env__kwargs__labelled=True, **settings).collect()
    offline.train(200)
    assert "observation/lit" not in OnnxRuntime(offline.member.policy())._session.inputs
    batch, algorithm = offline.first_batch(), offline.algorithm
    real, made = algorithm.auxiliaries.parts["prediction"].reconstruct(algorithm, batch, algorithm.features(batch))[
        "observation/lit"
    ]
    assert made.argmax(1).equal(real.argmax(1))
    (picture,) = reconstructions(algorithm, offline.batches())
    originals, copies = np.split(np.array(Image.open(io.BytesIO(picture.png)), float), 2)
    assert originals.shape == (12, 72, 3)
    assert np.abs(originals - copies).mean() < originals.std() / 2


def test_images_are_shifted_each_by_its_own_amount():
    images = torch.zeros(500, 2, 9, 7)
    images[:, :, 4, 3] = 1
    spots = Augmentation(shift=2, noisy=False)(images, torch.tensor(0.0)).nonzero()
    assert len(spots) == 1000
    assert {tuple(spot) for spot in spots[:, 2:].tolist()} == {
        (row, column) for row in range(2, 7) for column in range(1, 6)
    }


@pytest.mark.parametrize(
    ("name", "memory"), [("sac", "none"), ("sac", "gru"), ("apex_sac", "lstm"), ("ppo", "none"), ("impala", "gru")]
)
def test_all_of_them_combine_with_memory_and_hybrid_actions_and_resume_exactly(name, memory):
    options = EVERYTHING | ({"rnd": {"bonus": 0.1}, "views": {"method": "atc"}} if name in ("ppo", "impala") else {})
    offline = Offline(
        "Lamp", env__kwargs__hybrid=True, algorithm__name=name, network__memory=memory, **options
    ).collect()
    before, batches = offline.engine.state(), offline.batches(2)
    metrics = offline.engine.update(batches).metrics
    losses = ["rnd", "curiosity", "views", *(f"prediction_{each}" for each in PREDICTION["prediction"])]
    assert all(metrics[f"{loss}_loss"].isfinite() for loss in losses)
    Path("saved").write_bytes(offline.member.checkpoint().to_bytes())
    offline.engine.update(batches)
    after = offline.engine.state()
    for key in (key for key in after if key.startswith("networks/auxiliaries") and key.endswith("weight")):
        assert np.array_equal(before[key], after[key]) == (".fixed." in key), key
    other = offline.new_member(number=1)
    other.restore(Checkpoint.read(Path("saved")), weights_only=False)
    other.engine.update(batches)
    np.testing.assert_equal(other.engine.state(), after)


OWN_PARTS = """
import math
from torch import nn
make_rnd = make_curiosity = make_transition = make_reward = make_projector = lambda *sizes: nn.Linear(*sizes)
make_decoder = lambda features, shape: nn.Sequential(nn.Linear(features, math.prod(shape)), nn.Unflatten(1, shape))
make_augmentation = lambda shape: nn.Dropout(0.1)
"""


def test_every_part_can_come_from_the_network_file():
    (file := Path("parts.py")).write_text(OWN_PARTS)
    offline = Offline("Lamp", file, **EVERYTHING).collect()
    parts = offline.algorithm.auxiliaries.parts
    models = [parts["rnd"].predictor.head, parts["curiosity"].model, parts["views"].projector]
    models += [parts["prediction"].transition, parts["prediction"].reward, parts["prediction"].decoders[0][0]]
    assert {type(model) for model in models} == {torch.nn.Linear}
    assert isinstance(parts["views"].augmentations[0], torch.nn.Dropout)
    assert offline.train(10).metrics["views_loss"].isfinite()


def test_their_numbers_can_be_searched_and_with_all_off_they_add_nothing():
    search = {"evolution__search": {"rnd.bonus": {"log_uniform": [0.01, 1]}}}
    offline = Offline("Reach", rnd__bonus=0.1, **search)
    offline.member.begin_term(1, offline.config.with_hyperparameters({"rnd.bonus": 0.5}), None)
    assert offline.algorithm.hyperparameters["rnd_bonus"] == 0.5
    plain = Offline("Reach")
    assert not any("auxiliaries" in key for key in plain.engine.state())
    assert list(plain.engine.step.groups) == ["critic", "policy", "temperature"]
