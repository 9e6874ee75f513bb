import numpy as np
import pytest
from offline import Offline, toy_config

from common.errors import InputError
from common.runs.checkpoint import Checkpoint
from common.runs.directory import SavedCheckpoint
from evolver.population import search, selection
from evolver.population.evolution import ExploitStep
from evolver.population.selection import Fitness

SPACE = {
    "learning_rate": {"log_uniform": [1e-5, 1e-2]},
    "algorithm.gamma": {"uniform": [0.9, 0.999]},
    "algorithm": {
        "n_step": {"uniform": [1, 8]},
        "target_entropy": {"normal": {"mean": -1, "deviation": 2, "low": -3, "high": 0}},
    },
    "tau": {"choice": [0.1, 0.001, 0.01]},
    "noise": {"uniform": [0, 0.5]},
}


def population(**overrides):
    return toy_config("Reach", **{"evolution": {"method": "pbt", "population": 4, "search": SPACE}} | overrides)


def test_a_thousand_mutations_stay_in_bounds_and_keep_their_types():
    config, rng = population(), np.random.default_rng(0)
    history = [search.draw(config, {}, rng)]
    for _ in range(1000):
        history.append(search.mutate(config, history[-1], {}, rng))
    assert all(config.allows(key, value) for hyperparameters in history for key, value in hyperparameters.items())
    assert {hyperparameters["algorithm.n_step"] for hyperparameters in history} == set(range(1, 9))
    assert {type(hyperparameters["algorithm.n_step"]) for hyperparameters in history} == {int}
    assert {hyperparameters["algorithm.tau"] for hyperparameters in history} == {0.1, 0.001, 0.01}
    rng = np.random.default_rng(0)
    assert history[1] == search.mutate(config, search.draw(config, {}, rng), {}, rng)


def test_perturbing_scales_moves_integers_and_scales_gammas_horizon():
    config, rng = population(evolution__redraw=0), np.random.default_rng(0)
    start = {
        "algorithm.learning_rate": 1e-3,
        "algorithm.gamma": 0.99,
        "algorithm.n_step": 2,
        "algorithm.tau": 0.01,
        "actor.noise": 0,
    }
    mutations = [search.mutate(config, start, {}, rng) for _ in range(50)]
    found = [sorted({round(hyperparameters[key], 6) for hyperparameters in mutations}) for key in start]
    assert found == [[8e-4, 1.25e-3], [0.9875, 0.992], [1, 3], [0.001, 0.1], [0, 0.025]]


def test_choices_follow_the_elites():
    config, rng, counts = population(), np.random.default_rng(0), {}
    for _ in range(7):
        counts = search.count_choices(config, counts, [{"algorithm.tau": 0.1}])
    assert np.mean([search.draw(config, counts, rng)["algorithm.tau"] == 0.1 for _ in range(1000)]) == pytest.approx(
        0.8, abs=0.04
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"evolution__search__network__hidden": {"choice": [8, 16]}}, "network.hidden changes shapes"),
        ({"evolution__search__critics": {"choice": [2, 3]}}, "algorithm.critics changes shapes"),
        ({"evolution__search__gama": {"uniform": [0, 1]}}, "did you mean 'algorithm.gamma'"),
        ({"evolution__search__algorithm__gamma": {"uniform": [0.5, 2]}}, "gamma cannot be 2"),
        ({"evolution__search__rho_bar": {"unifrom": [1, 2]}}, "did you mean 'uniform'"),
        ({"evolution__search__rho_bar": {"uniform": [2, 1]}}, "the lower and then the higher"),
        ({"evolution__share_replay": True, "replay__sampler": "rank"}, "belong to one network"),
        ({"evolution__population": 1}, "pbt needs a population of at least 2"),
    ],
    ids=range(8),
)
def test_a_search_that_cannot_work_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        population(**overrides)


@pytest.mark.parametrize(("error", "parents"), [(1, {3: [0]}), (30, {})])
def test_pbt_replaces_the_worst_only_when_the_gap_exceeds_the_noise(error, parents):
    ranking = [Fitness(member, -10 * member, error) for member in range(4)]
    assert selection.select_pbt(ranking, 0.25, np.random.default_rng(0)) == ([0], parents)


def test_with_shared_replay_cem_keeps_its_elites_and_each_passes_on_its_state():
    ranking = [Fitness(member, -member, 0) for member in range(5)]
    assert selection.select_cem(ranking, 0.3, shares_replay=True) == ([0, 1], {2: [0, 1], 3: [1, 0], 4: [0, 1]})


def test_cem_draws_each_weight_around_the_elites_and_takes_the_rest_from_the_best(tmp_path):
    assert selection.select_cem([Fitness(member, -member, 0) for member in range(4)], 0.3) == (
        [0, 1],
        {1: [0, 1], 2: [0, 1], 3: [0, 1]},
    )
    spread = np.repeat(np.float32([0.01, 1]), 5000)
    keys = ("networks/critics.w", "networks/target_critics.w", "optimiser/critics.w/mean", "networks/inputs.shift")
    template = Offline("Reach").member.checkpoint()
    description = template.description.model_copy(update={"trained": {keys[0]: [keys[1]]}})
    parents = []
    for member, values in enumerate([3 + spread, 3 - spread]):
        parents.append(SavedCheckpoint(member + 1, member, 0, tmp_path / f"parent-{member}"))
        parents[-1].path.write_bytes(Checkpoint(description, template.policy, dict.fromkeys(keys, values)).to_bytes())
    config = toy_config("Reach", evolution={"method": "cem", "population": 4, "max_deviation": 0.05})
    ExploitStep(2, "replaced", {}, parents, 0, 0).write(tmp_path / "child", config)
    child = Checkpoint.read(tmp_path / "child")
    weights, targets, *rest = (child.state[key] for key in keys)
    assert weights.mean() == pytest.approx(3, abs=0.002)
    assert weights.reshape(2, -1).std(1) == pytest.approx([0.01, 0.05], rel=0.05)
    np.testing.assert_equal([targets, *rest], [weights, 3 + spread, 3 + spread])


def test_an_adopter_takes_the_whole_state_and_then_steps_at_the_mutated_rate(tmp_path):
    donor, adopter = (Offline("Reach", algorithm__learning_rate=1e-3, seed=seed).collect() for seed in (1, 2))
    donor.train(10)
    (tmp_path / "donor").write_bytes(donor.member.checkpoint().to_bytes())
    hyperparameters = {"algorithm.learning_rate": 8e-4}
    ExploitStep(1, "replaced", hyperparameters, [SavedCheckpoint(1, 0, 0, tmp_path / "donor")], 77, 0).write(
        tmp_path / "child", donor.config
    )
    adopter.member.begin_term(
        2, adopter.config.with_hyperparameters(hyperparameters), Checkpoint.read(tmp_path / "child")
    )

    before = donor.engine.state()
    np.testing.assert_equal(adopter.engine.state() | {"updates": 10}, before)
    assert adopter.member.version == (2, 77)
    batches, moves, key = donor.batches(), [], "networks/policy.network.0.weight"
    for engine in (donor.engine, adopter.engine):
        engine.load(before)
        engine.update(batches)
        moves.append(np.abs(engine.state()[key] - before[key]).sum())
    assert moves[1] / moves[0] == pytest.approx(0.8, rel=1e-3)


@pytest.mark.parametrize(("key", "own", "widest"), [("n_step", 2, 6), ("burn_in", 1, 3)])
def test_a_window_widened_by_the_search_gives_a_member_its_own_targets(key, own, widest):
    shared = {
        "algorithm__name": "dqn",
        "network__memory": "gru",
        "env__kwargs__discrete": True,
        "env__max_steps": 30,
        f"algorithm__{key}": own,
    }
    narrow, wide = (
        Offline("Constant", **shared),
        Offline("Constant", **shared, evolution__search={key: {"choice": [own, widest]}}),
    )
    assert wide.config.needs.window.rows == narrow.config.needs.window.rows + widest - own
    losses = []
    for offline in (narrow, wide):
        offline.collect(31)
        offline.table.close_episodes("bench")
        losses.append(offline.engine.update(offline.batches()).metrics["critic_loss"].item())
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
