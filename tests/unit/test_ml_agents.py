"""A trainer file of ML-Agents is a config, and all that it loses on the way is listed."""

from pathlib import Path
from statistics import mean, pstdev

import pytest
import yaml

from common.config.loading import load_config
from common.config.sources import read_source, source_warnings
from common.errors import InputError
from evolver.storage.planning import plan_run

ROLLER = """\
behaviors:
  Roller:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 4096
      learning_rate: 2e-4
      beta: 0.002
      epsilon_schedule: constant
    network_settings: {hidden_units: 32, num_layers: 3, normalize: true}
    reward_signals:
      extrinsic: {gamma: 0.9, strength: 2}
    max_steps: 1.0e7
    time_horizon: 32
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(text, name="trainer.yaml"):
    Path(name).write_text(text)
    return name


def one(**keys):
    return {"behaviors": {"A": keys}}


def warnings(source):
    return "\n".join(source_warnings(read_source(source)))


def lessons(measure, *thresholds, **keys):
    criteria = [{"measure": measure, "behavior": "A", "threshold": each, **keys} for each in thresholds]
    entries = [{"value": number, "completion_criteria": each} for number, each in enumerate(criteria)]
    return {"curriculum": [*entries, {"value": len(entries)}]}


def sampler(kind, **keys):
    return one() | {"environment_parameters": {"x": {"sampler_type": kind, "sampler_parameters": keys}}}


def test_one_behaviour_is_a_plain_run():
    config = load_config(written(ROLLER))
    algorithm = config.algorithm
    assert (config.env.kind, config.env.behavior, config.is_game) == ("unity", "Roller", False)
    assert (algorithm.name, algorithm.learning_rate, algorithm.entropy_weight) == ("ppo", 2e-4, 0.002)
    assert (algorithm.rollout_steps, algorithm.minibatch_size, algorithm.sequence_length) == (4096, 256, 32)
    assert (algorithm.gamma, config.env.reward_scale, config.stop.env_steps) == (0.9, 2, 10**7)
    assert (config.network.hidden, config.network.normalize) == ([32] * 3, True)
    ends = {key: schedule.to for key, schedule in config.schedules.items()}
    assert ends == {"algorithm.learning_rate": 0, "algorithm.entropy_weight": 1e-5}
    assert warnings("trainer.yaml") == ""


def test_a_mapping_from_pyyaml_and_extends_give_the_same():
    config = load_config(written(ROLLER))
    assert load_config(yaml.safe_load(ROLLER)) == config
    assert load_config(written("extends: trainer.yaml", "child.yaml")) == config


@pytest.mark.parametrize("source", [{"behaviors": {"A": None}}, {"behaviors": None}, {"default_settings": {}}])
def test_omitted_keys_have_the_defaults_of_ml_agents(source):
    config = load_config(source)
    algorithm = config.algorithm
    assert (algorithm.learning_rate, algorithm.epochs, algorithm.entropy_weight) == (3e-4, 3, 0.005)
    assert (algorithm.rollout_steps, algorithm.minibatch_size, algorithm.sequence_length) == (10_240, 1024, 64)
    assert (config.network.normalize, config.env.graphics, config.stop.env_steps) == (False, True, 500_000)
    assert config.schedules["algorithm.clip"].to == 0.1
    assert warnings(source) == ""


def test_the_other_schedules_follow_that_of_the_learning_rate():
    assert not load_config(one(hyperparameters={"learning_rate_schedule": "constant"})).schedules


@pytest.mark.parametrize(
    ("batch", "horizon", "window", "minibatch"),
    [(64, 1000, 16, 64), (2024, 1000, 92, 2024), (1031, 64, 64, 1024), (10, 64, 5, 10), (2, 1, 2, 2)],
)
def test_a_minibatch_is_cut_into_whole_windows(batch, horizon, window, minibatch):
    source = one(hyperparameters={"batch_size": batch}, time_horizon=horizon)
    algorithm = load_config(source).algorithm
    assert (algorithm.sequence_length, algorithm.minibatch_size) == (window, minibatch)
    assert ("time_horizon" in warnings(source), "batch_size" in warnings(source)) == (
        window != horizon,
        minibatch != batch,
    )


def test_sac_with_memory_counts_its_batch_in_windows():
    source = one(
        trainer_type="sac",
        hyperparameters={"batch_size": 256, "steps_per_update": 8, "init_entcoef": 0.2},
        network_settings={"memory": {"sequence_length": 16, "memory_size": 48}},
    )
    config = load_config(source)
    assert (config.algorithm.batch_size, config.algorithm.sequence_length) == (16, 16)
    assert (config.replay.capacity, config.replay.min_size, config.replay.samples_per_insert) == (50_000, 256, 32)
    assert (config.network.state_size, config.algorithm.initial_temperature, config.schedules) == (48, 0.2, {})


def test_what_behaviours_share_can_be_overridden_for_all():
    source = {"behaviors": {"a.b": {"hyperparameters": {"num_epoch": 7}}, "A_b": {"max_steps": 100_000}}}
    config = load_config(source, {"algorithm.learning_rate": 0.01})
    assert {name: policy.agents for name, policy in config.policies.items()} == {"a_b": ["a.b"], "A_b_2": ["A_b"]}
    algorithms = [config.for_policy(name).algorithm for name in config.policies]
    assert [(each.epochs, each.learning_rate) for each in algorithms] == [(7, 0.01), (3, 0.01)]
    assert config.stop.env_steps == 600_000


@pytest.mark.parametrize("order", [1, -1])
def test_each_policy_is_trained_as_it_would_be_alone(order):
    signals = {"extrinsic": {"strength": 3}, "curiosity": {"strength": 0.03}, "rnd": {"strength": 0.01}}
    behaviours = {
        "Curious": {"reward_signals": signals, "network_settings": {"memory": {}}},
        "Steady": {"hyperparameters": {"learning_rate_schedule": "constant", "batch_size": 100}},
        "Soft": {"trainer_type": "sac"},
    }
    config = load_config({"behaviors": dict(list(behaviours.items())[::order])})
    for name, keys in behaviours.items():
        own, alone = config.for_policy(name), load_config(one(**keys))
        assert own.algorithm.model_dump() == alone.algorithm.model_dump()
        assert (own.schedules, own.network.state_size) == (alone.schedules, alone.network.state_size)
        assert (own.auxiliaries(), own.env.reward_scale) == (alone.auxiliaries(), alone.env.reward_scale)


def test_default_settings_lie_under_each_behaviour_and_train_the_unnamed():
    source = {
        "default_settings": {"network_settings": {"hidden_units": 16, "memory": {}}},
        "behaviors": {"A": {"network_settings": {"num_layers": 1, "memory": None}}, "B": None},
    }
    config = load_config(source)
    networks = [config.for_policy(name).network for name in ("A", "B", "unnamed")]
    assert [(each.hidden, each.memory) for each in networks] == [([16], "none"), *[([16, 16], "lstm")] * 2]


def test_a_missing_extrinsic_signal_is_listed_unless_it_is_inherited():
    source = one(reward_signals={"rnd": {}})
    assert "cannot be switched off" in warnings(source)
    assert "cannot be switched off" not in warnings(source | {"default_settings": {}})


def test_poca_and_self_play():
    league = {"save_steps": 30_000, "window": 1, "play_against_latest_model_ratio": 0.25, "swap_steps": 9}
    source = one(trainer_type="poca", self_play=league)
    config = load_config(source)
    assert (config.algorithm.central_critic, config.algorithm.clip, config.env.behavior) == (True, 0.2, None)
    assert (config.self_play.keep, config.self_play.latest_share, config.evaluation.every_steps) == (2, 0.25, 30_000)
    assert all(key in warnings(source) for key in ("self_play.swap_steps", "self_play.window", "trainer_type"))
    assert load_config(one(trainer_type="poca")).is_game


def test_the_players_settings():
    Path("configs").mkdir()
    text = """
env_settings: {env_path: builds/Game, num_envs: 3, num_areas: 2, seed: 7, env_args: [--level, 2]}
engine_settings: {width: 100, time_scale: 5, no_graphics: true}
checkpoint_settings: {run_id: first, resume: false}
torch_settings: {device: cpu}
"""
    config = load_config(written(text, "configs/trainer.yaml"))
    env = config.env
    assert (Path(env.path), env.args, config.seed) == (Path("builds/Game").absolute(), ["--level", "2"], 7)
    assert (env.copies, env.areas, env.resolution, env.time_scale, env.graphics) == (3, 2, (100, 84), 5, False)
    listed = warnings("configs/trainer.yaml")
    assert "checkpoint_settings.run_id (line 4), for which there is --run-dir" in listed
    assert "torch_settings.device (line 5)" in listed
    assert "resume" not in listed


def test_lessons_by_progress_merge_exactly():
    parameters = {"x": lessons("progress", 0.1, 0.5), "y": lessons("progress", 0.2, 0.5), "z": 4}
    source = one(max_steps=1000) | {"environment_parameters": parameters}
    config = load_config(source)
    assert [each.until and each.until.steps for each in config.curriculum] == [100, 100, 300, None]
    values = [config.training_task(number).env.parameters for number in range(4)]
    assert [(each["x"], each["y"], each["z"]) for each in values] == [(0, 0, 4), (1, 0, 4), (1, 1, 4), (2, 2, 4)]
    assert warnings(source) == ""


def test_lessons_by_reward_are_put_in_one_order():
    parameters = {"x": lessons("reward", -1, 3, min_lesson_length=50), "y": lessons("reward", 2)}
    source = one() | {"environment_parameters": parameters}
    untils = [each.until for each in load_config(source).curriculum[:-1]]
    assert [(each.return_, each.episodes) for each in untils] == [(-1, 50), (2, 1), (3, 50)]
    assert "fixed order" in warnings(source)
    assert "signal_smoothing (by default)" in warnings(source)


def test_samplers():
    def drawn_from(source):
        return load_config(source).training_task().ranges[0][1]

    assert load_config(sampler("constant", value=3)).env.parameters == {"x": 3}
    assert drawn_from(sampler("uniform", min_value=-1)).uniform == (-1, 1)
    normal = drawn_from(sampler("gaussian", mean=5, st_dev=2)).choice
    assert (mean(normal), pstdev(normal)) == pytest.approx((5, 2), rel=0.02)
    values = drawn_from(sampler("multirangeuniform", intervals=[[0, 1], [7, 10]])).choice
    assert (sum(0 < each < 1 for each in values), sum(7 < each < 10 for each in values)) == (16, 48)
    assert "environment_parameters.x: the sampler draws" in warnings(sampler("gaussian"))


def test_cloning_and_gail_become_demonstrations():
    cloning = {"demo_path": "a.demo", "strength": 0.5, "steps": 150_000}
    gail = {"demo_path": "b.demo", "strength": 0.01, "use_actions": True}
    config = load_config(one(behavioral_cloning=cloning, reward_signals={"extrinsic": {}, "gail": gail}))
    shown = config.demonstrations
    assert [Path(path).name for path in shown.path] == ["a.demo", "b.demo"]
    assert (shown.cloning_weight, shown.cloning_until, shown.offline) == (0.5, 150_000, False)
    assert (config.gail.strength, config.gail.reward_weight, config.gail.use_actions) == (0.01, 1, True)

    alone = load_config(one(reward_signals={"gail": gail}))
    assert (alone.gail.reward_weight, alone.demonstrations.cloning_weight) == (0, 0)


def test_lost_keys_are_listed_with_their_lines_through_merges_and_extends():
    text = """\
behaviors:
  A: &common
    summary_freq: 10
    threaded: true
    behavioral_cloning: {demo_path: a.demo}
  B:
    <<: *common
    summary_freq: 20
    hyperparameters: {lamda: 0.9}
"""
    written(text)
    unknown, unused, *others = source_warnings(read_source({"extends": "trainer.yaml"}))
    assert unknown.endswith("behaviors.B.hyperparameters.lamda (line 9, did you mean 'lambd'?)")
    assert unused.startswith("trainer.yaml: ")
    assert unused.endswith("summary_freq (lines 3, 8), threaded (line 4)")
    assert any("behavioral_cloning (line 5)" in each for each in others)
    assert source_warnings(read_source("pendulum")) == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ppo", "pop", "line 3, behaviors.Roller.trainer_type: cannot be 'pop'"),
        ("trainer_type", "trainer", "line 3, .*before its release 3"),
        ("2e-4", "fast", "line 7, behaviors.Roller.hyperparameters.learning_rate: must be a number"),
        ("gamma: 0.9", "gamma: 9", "line 12, behaviors.Roller.reward_signals.extrinsic.gamma: algorithm.gamma"),
        ("units: 32", "units: 99999", "line 10, behaviors.Roller.network_settings.hidden_units: network.hidden"),
        ("1.0e7", "0.5e1.5", "line 13, behaviors.Roller.max_steps: must be a number"),
        ("horizon: 32", "horizon: 3.5", "line 14, .*must be a whole number"),
        ("normalize: true", "memory: 64", "line 10, .*memory: must hold keys and values"),
        ("normalize: true", "memory: {memory_size: 7}", "must be even"),
        ("normalize: true", "memory: {sequence_length: 512}", "more than batch_size"),
        ("behaviors", "behaviours", "line 1, .*spells this key behaviors"),
        ("horizon: 32", "horizon: 32\nstop: {seconds: 5}", "line 15, stop: .*extends"),
        ("horizon: 32", "horizon: 32\n  B: {hyperparameters: {lambd: 2}}", "policies.B: .*line 15, behaviors.B.*lambd"),
    ],
)
def test_an_error_names_the_line_and_the_key(old, new, message):
    with pytest.raises(InputError, match=message):
        load_config(written(ROLLER.replace(old, new)))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"default": {"trainer": "ppo"}, "Brain": {"batch_size": 8}}, "default: .*before its release 3"),
        ({"behaviors": ["A"]}, "behaviors: must hold keys and values"),
        (one(trainer_type="sac", hyperparameters={"buffer_init_steps": 1e6}), "more than buffer_size"),
        (sampler("uniform", min_value=2), "the least value"),
        (sampler("multirangeuniform", intervals=[1, 2]), "each interval must be two numbers"),
        (sampler("normal"), "sampler_type: cannot be 'normal'"),
        (
            one() | {"environment_parameters": {"x": {"curriculum": [{"value": 1}] * 2}}},
            "0.completion_criteria: is req",
        ),
        (one() | {"environment_parameters": {"x": lessons("progress", 2)}}, "threshold: must be at most 1"),
        (one() | {"environment_parameters": {"x": lessons("reward", 2, behavior="Z")}}, "'Z' is not in behaviors"),
    ],
)
def test_an_error_in_a_mapping_names_the_key(source, message):
    with pytest.raises(InputError, match=message):
        load_config(source)


@pytest.mark.parametrize("more", ["", "  Other: {self_play: {}}\n"], ids=["plain", "policies"])
def test_a_resume_keeps_overrides_and_takes_edits(more):
    text = ROLLER + more + "environment_parameters: {x: {sampler_type: gaussian, sampler_parameters: {}}}"
    first = plan_run(written(text), {"algorithm.epochs": 9}, Path("run"))
    first.write()
    assert plan_run("trainer.yaml", {}, Path("run"), resume=True).config.as_written() == first.config.as_written()
    written(text.replace("1.0e7", "2.0e7").replace("2e-4", "1e-4"))
    config = plan_run("trainer.yaml", {}, Path("run"), resume=True).config
    assert config.stop.env_steps == first.config.stop.env_steps + 10**7
    algorithm = config.for_policy("Roller").algorithm
    assert (algorithm.learning_rate, algorithm.epochs) == (1e-4, 9)
