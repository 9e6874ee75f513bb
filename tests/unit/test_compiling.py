import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import wait_for
from offline import EVERY_AUXILIARY, MODE_DEPENDENT_NETWORK, Offline, toy_config

from common.errors import RunError
from learner.assembly import UserCode
from learner.update.compiling import loop
from learner.update.compiling.build import add_loop
from learner.update.compiling.compiler import Compiler
from learner.update.compiling.library import Signature, library_path


@pytest.mark.slow
def test_compiled_and_eager_updates_agree_through_a_mutation_and_a_resume():
    offline = Offline(
        "Masked", learner__compile="always", replay__sampler="proportional", algorithm__critics=3
    ).collect()
    engine, batches = offline.engine, offline.batches(5)
    start = engine.state()

    def train():
        engine.load(start)
        offline.algorithm.hyperparameters.change_to(offline.config)
        engine.update(batches)
        offline.algorithm.hyperparameters.change_to(
            offline.config.with_hyperparameters({"algorithm.learning_rate": 1e-2, "algorithm.n_step": 1})
        )
        return engine.update(batches).replay_updates | engine.state()

    eager, compiler = train(), Compiler(engine, offline.code)
    wait_for(lambda: compiler.poll(0), "the build", seconds=280)
    assert engine.faster_loop
    compiled = train()
    for name, expected in eager.items():
        np.testing.assert_allclose(compiled[name], expected, rtol=1e-3, atol=1e-3, err_msg=name)
    np.testing.assert_equal(train(), compiled)

    another = Offline(
        "Masked", learner__compile="auto", replay__sampler="rank", algorithm__critics=3, algorithm__gamma=0.5
    )
    Compiler(another.engine, another.code)
    assert another.engine.faster_step, "other numbers should reuse the cached build"


@pytest.mark.long
def test_one_compiled_call_makes_a_round_of_any_size_and_ends_it_where_eager_updates_do(caplog, monkeypatch):
    settings = {"algorithm__batch_size": 5, "algorithm__epochs": 6, "algorithm__target_kl": 100}
    offline = Offline("Masked", algorithm__name="ppo", learner__compile="always", **settings)
    engine, algorithm, whole = offline.engine, offline.algorithm, offline.batches()
    start = engine.state()

    def train(windows=None, target_kl=100, most=None):
        engine.load(start)
        algorithm.hyperparameters["target_kl"].fill_(target_kl)
        metrics = engine.update({name: column[:, :windows] for name, column in whole.items()}, most).metrics
        return {name: metric.numpy() for name, metric in metrics.items()} | engine.state()

    def assert_close(found, expected):
        for name in expected:
            np.testing.assert_allclose(found[name], expected[name], rtol=1e-2, atol=1e-2, err_msg=name)

    cases = [{"windows": 1}, {"windows": 12}, {"windows": 12, "most": 4}, {"target_kl": 1e-3}]
    eager = [train(**case) for case in cases]
    assert [int(each["updates"]) for each in eager[:3]] == [6, 18, 4]
    assert 1 < eager[3]["updates"] < len(algorithm.minibatches(whole["valid"].shape[1]))

    compiler = Compiler(engine, offline.code)
    wait_for(lambda: compiler.poll(0), "the build", seconds=280)
    single_updates = []
    step = engine.faster_step
    engine.faster_step = lambda columns: single_updates.append(columns) or step(columns)
    for seconds in (1000, 0):  # with none, the call returns after each update
        monkeypatch.setattr(loop, "_SECONDS_IN_A_CALL", seconds)
        for case, expected in zip(cases, eager, strict=True):
            found = train(**case)
            assert found["updates"] == expected["updates"] == algorithm.update_count
            assert_close(found, expected)
    with monkeypatch.context() as stopping:
        stopping.setattr(engine, "must_stop", lambda: algorithm.update_count == 4)
        assert_close(train(windows=12), eager[2])
    assert not single_updates

    algorithm.ends_round = lambda metrics: algorithm.update_count == 4  # a rule that only Python can apply
    assert_close(train(windows=12), eager[2])
    assert len(single_updates) == 4

    del algorithm.ends_round
    with pytest.raises(RunError, match="compiled for log_prob"):
        engine.update(whole | {"log_prob": whole["log_prob"].to(torch.float16)})

    library = library_path(offline.config, offline.spec, offline.code)
    Signature.read(library).model_copy(update={"speed_up": 0.8}).write(library)
    caplog.set_level(logging.INFO, "learner")
    for mode, is_used in (("auto", False), ("always", True)):
        another = Offline("Masked", algorithm__name="ppo", learner__compile=mode, **settings)
        Compiler(another.engine, another.code)
        assert bool(another.engine.faster_step) == is_used
    assert "only 0.80 of its speed" in caplog.text

    # Where the loop cannot be built or loaded, the library still serves.
    monkeypatch.setenv("CXX", "false")
    assert "failed on loop.cpp" in add_loop(engine, step, library, {})
    monkeypatch.setitem(loop._TORCH_FUNCTIONS, "share", "a_function_that_this_torch_lacks")
    another = Offline("Masked", algorithm__name="ppo", learner__compile="always", **settings)
    Compiler(another.engine, another.code)
    assert another.engine.faster_step
    assert another.engine.faster_loop is None
    assert "calls it for each batch" in caplog.text


def test_an_eager_round_is_given_up_for_a_stop():
    offline = Offline("Masked", algorithm__name="ppo", algorithm__batch_size=4)
    offline.engine.must_stop = lambda: offline.algorithm.update_count == 3
    offline.engine.update(offline.batches())
    assert offline.engine.updates == 3


@pytest.mark.long
@pytest.mark.parametrize(
    ("toy", "name", "settings"),
    [
        ("Masked", "apex_sac", {}),
        ("Masked", "tqc", {"algorithm__optimizer": "adamw", "algorithm__policy_delay": 2}),
        ("Masked", "sac", {"algorithm__critic": "categorical", "algorithm__temperature": 0.1}),
        ("Reach", "sac", {"network__file": "batch_norm.py"}),
        ("Masked", "ppo", {"rnd__bonus": 0.1, "algorithm__target_kl": 0.01}),
        ("Reach", "ddpg", {"algorithm__rescale_values": True, "algorithm__target_every": 2}),
        ("Reach", "d4pg", {"algorithm__critics": 2}),
        ("Masked", "a2c", {"algorithm__optimizer": "rmsprop"}),
        ("Masked", "impala", {}),
        ("Masked", "ppo", {}),
        ("Lamp", "sac", EVERY_AUXILIARY),
        ("Masked", "ppo", {"network__memory": "lstm"}),
        ("Recall", "impala", {"network__memory": "gru"}),
        ("Recall", "dqn", {"network__memory": "gru", "algorithm__burn_in": 40, "algorithm__sequence_length": 80}),
        ("Recall", "sac", {"network__memory": "lstm", "replay__sampler": "proportional"}),
        ("Recall", "pqn", {"algorithm__sequence_length": 4, "algorithm__batch_size": 8}),
    ],
)
def test_every_other_update_compiles_too(toy, name, settings):
    """A build is used only if its gradients equal the eager ones."""
    Path("batch_norm.py").write_text(MODE_DEPENDENT_NETWORK)
    offline = Offline(toy, algorithm__name=name, learner__compile="always", **settings).collect()
    compiler = Compiler(offline.engine, offline.code)
    wait_for(lambda: compiler.poll(0), "the build", seconds=600)
    assert offline.engine.faster_step
    assert all(metric.isfinite() for metric in offline.train(10).metrics.values())


@pytest.mark.parametrize("key", ["horizon_growth", "anneal_updates", "policy_learning_rate", "max_gradient_norm"])
def test_configs_share_a_build_only_if_their_updates_have_the_same_inputs(key):
    """A build that is given more inputs than it was made for aborts the process."""
    unset, given = ({f"algorithm__{key}": value} for value in (None, 2))
    inputs = [dict(Offline("Reach", **each).algorithm.hyperparameters.named_buffers()) for each in (unset, given)]
    assert inputs[0].keys() == inputs[1].keys() or own_library(**unset) != own_library(**given)


def test_another_structure_gets_another_build():
    changes = [
        {},
        {"algorithm__clip_q": 0.2},
        {"algorithm__n_step": 4},
        {"algorithm__batch_size": 8},
        {"network__layer_norm": False},
        {"rnd__bonus": 0.1},
    ]
    assert len({own_library(**change) for change in changes}) == len(changes)


@pytest.mark.parametrize(
    ("compiler", "overrides", "reason"),
    [
        ("absent-compiler", {}, "no C++ compiler"),
        pytest.param("false", {}, "compiling it failed", marks=pytest.mark.slow),
        ("g++", {"learner__compile": "never"}, "never"),
    ],
)
def test_whatever_stands_in_the_way_it_stays_eager_and_says_why_once(compiler, overrides, reason, monkeypatch, caplog):
    monkeypatch.setenv("CXX", compiler)
    caplog.set_level(logging.INFO, "learner")
    offline = Offline("Reach", **{"learner__compile": "always"} | overrides)
    compiler = Compiler(offline.engine, offline.code)
    wait_for(lambda: compiler.poll(0))
    compiler.poll(100)
    assert offline.engine.faster_step is None
    assert [reason in message for message in caplog.messages if "stays eager" in message] == [True]


def own_library(**overrides):
    config = toy_config("Reach", **overrides)
    return library_path(config, Offline("Reach").spec, UserCode(config))


def test_a_change_to_a_module_that_the_network_file_imports_gets_another_build():
    Path("net.py").write_text("from my_layers import Linear\nmake_policy = lambda *sizes: Linear(*sizes)")
    Path("my_layers.py").write_text("from torch.nn import Linear")
    before = own_library(network__file="net.py")
    assert own_library(network__file="net.py") == before
    Path("my_layers.py").write_text("from torch.nn import LazyLinear as Linear")
    assert own_library(network__file="net.py") != before


@pytest.mark.slow
def test_a_change_to_the_algorithm_file_or_to_a_number_that_it_may_build_in_gets_another_build():
    source = (Path(__file__).parents[2] / "examples/td3.py").read_text()
    Path("td3.py").write_text(source)
    before = own_library(algorithm__file="td3.py")
    assert own_library(algorithm__file="td3.py", algorithm__target_noise=0.1) != before
    assert own_library(algorithm__file="td3.py", stop__updates=1500) != before
    Path("td3.py").write_text(source.replace("penalty - q", "penalty - 2 * q"))
    assert own_library(algorithm__file="td3.py") != before


def test_a_build_refuses_another_covey_than_its_learner_has(monkeypatch, caplog):
    monkeypatch.setattr("learner.update.compiling.compiler.source_digest", lambda: "before an upgrade")
    offline = Offline("Reach", learner__compile="always")
    compiler = Compiler(offline.engine, offline.code)
    with caplog.at_level("INFO"):
        wait_for(lambda: compiler.poll(0), "the build")
    assert not offline.engine.faster_step
    assert "Covey itself was changed" in caplog.text
