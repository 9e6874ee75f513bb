"""`algorithm.file`: what it may declare, the mistakes that are named, its neighbours, and the contract suite."""

import ast
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from offline import SMALL, SMALL_ON_POLICY

import covey
from common.config import Config
from common.config.loading import load_config
from common.errors import InputError
from common.policy.runtime import OnnxRuntime
from common.runs.directory import RunDirectory
from common.runs.user_files import UserFiles
from covey import algorithms as rl
from covey.contract import checks
from covey.contract.bench import Bench
from covey.exporting import export
from evolver.storage.planning import plan_run
from learner import questions
from learner.assembly import UserCode
from learner.export.graph import ActingStep
from learner.user_code.modules import load_file

EXAMPLES = Path(__file__).parents[2] / "examples"
TD3 = (EXAMPLES / "td3.py").read_text()


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    """The integration tests use the real child process, which takes seconds to start."""
    monkeypatch.setattr("common.config.loading.call_learner", lambda _, job: questions.resolve(**job))
    monkeypatch.setattr("sys.path", list(sys.path))


def config_of(source, base="toys:Reach-v0", **overrides):
    Path("mine.py").write_text(source)
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    return load_config(base, SMALL | {"algorithm.file": "mine.py"} | overrides)


def bench_of(source, **overrides):
    config = config_of(source, **overrides)
    return Bench(config, UserCode(config)).collect()


def test_the_td3_example_is_short_and_uses_only_the_public_api():
    imports = [node for node in ast.walk(ast.parse(TD3)) if isinstance(node, ast.Import | ast.ImportFrom)]
    modules = {node.module if isinstance(node, ast.ImportFrom) else node.names[0].name for node in imports}
    assert modules == {"collections.abc", "torch", "covey"}
    assert len(TD3.splitlines()) < 100


def test_the_td3_example_pulls_a_saturated_policy_back():
    bench = bench_of(TD3)
    bias = bench.algorithm.policy[0][-1].bias
    bias.data.fill_(30)
    bench.train(20)
    assert (bias < 30).all()


@pytest.mark.parametrize("example", ["td3.py", "ppo_penalty.py"])
def test_the_examples_keep_the_contract(example):
    assert set(covey.check_algorithm(EXAMPLES / example, quiet=True).values()) == {"passed"}


@pytest.mark.parametrize("seed", range(4))
def test_the_contract_suite_lets_a_subclass_of_impala_learn(seed, monkeypatch):
    class Mine(rl.Impala):
        pass

    monkeypatch.setattr("covey.contract.suite.CHECKS", [checks.learns])
    assert covey.check_algorithm(Mine, {"seed": seed}, quiet=True) == {"learns": "passed"}


def test_the_contract_suite_names_each_way_in_which_a_class_breaks_it(monkeypatch):
    class Careless(rl.Ddpg):
        calls = 0

        def bootstrap(self, batch, features):
            ahead = super().bootstrap(batch, features)
            return ahead._replace(discount=self.hyperparameters["gamma"] ** 3 + 0 * ahead.discount)

        def policy_loss(self, batch, state):
            self.calls += 1
            loss = -super().policy_loss(batch, state) * self.calls
            return loss if state.sum() > -1e9 else -loss

    monkeypatch.setattr("covey.contract.checks._MOST_UPDATES", 300)
    with pytest.raises(AssertionError) as raised:
        covey.check_algorithm(Careless, quiet=True)
    assert [line.split()[0] for line in str(raised.value).splitlines()[1:]] == [
        "learns",
        "bootstraps",
        "resumes",
        "compiles",
    ]


def test_its_config_is_plain_data_that_needs_no_file():
    config = config_of(
        TD3, base="pendulum", algorithm__learning_rate=0.01, evolution__search={"n_step": {"choice": [1, 7]}}
    )
    Path("mine.py").unlink()
    received = Config.model_validate_json(config.for_workers())
    assert received == config
    assert (received.algorithm.name, received.algorithm.learning_rate, received.algorithm.gamma) == ("td3", 0.01, 0.96)
    assert (received.needs.table, received.needs.window, received.needs.actions) == ("replay", (0, 1, 7), "continuous")
    assert (
        received.actor.noise,
        received.with_hyperparameters({"algorithm.policy_delay": 2.6}).algorithm.policy_delay,
    ) == (0.1, 3)
    assert "initial_temperature" not in received.as_written()["algorithm"]


def test_a_built_in_name_replaces_an_inherited_file():
    config = load_config(EXAMPLES / "td3.yaml", {"algorithm.name": "sac"})
    assert (config.algorithm.name, config.algorithm.file, config.algorithm.gamma) == ("sac", None, 0.98)


def changed(old, new):
    assert old in TD3
    return TD3.replace(old, new)


VALIDATED = changed(
    "    policy_delay: rl.Count = 2\n",
    """    policy_delay: rl.Count = 2

    @__import__("pydantic").model_validator(mode="after")
    def _check(self):
        if self.target_noise > self.target_noise_clip:
            raise ValueError("target_noise is above its clip")
        return self
""",
)


@pytest.mark.parametrize(
    ("source", "overrides", "message"),
    [
        (TD3, {"algorithm__policy_delay": 0}, "--set: algorithm.policy_delay must be greater than or equal to 1"),
        (TD3, {"algorithm__target_nois": 1}, "did you mean 'target_noise'"),
        (TD3, {"algorithm__name": "ppo"}, "algorithm.name is 'ppo', which .*mine.py does not define"),
        (TD3, {"evolution__search": {"target_noise": {"uniform": [-1, 1]}}}, "target_noise cannot be -1"),
        (TD3, {"base": "toys:Offsets-v0", "algorithm__file": "absent.py"}, "cannot read .*absent.py"),
        (VALIDATED, {"algorithm__target_noise": 1}, "target_noise is above its clip"),
        ("def f(:", {}, "cannot load .*SyntaxError"),
        ("import absent_module", {}, r"ModuleNotFoundError.*mine.py, line 1"),
        ("raise SystemExit(3)", {}, "cannot load .*SystemExit"),
        ("x = 1", {}, "defines no algorithm"),
        (TD3 + "class Other(rl.Sac): pass", {}, "several algorithms; set algorithm.name to one of td3, other"),
        (changed("    options: Td3Config\n", ""), {}, "add the line `options: Td3Config`"),
        (changed("rl.QLearningConfig", "rl.PpoConfig"), {}, "Td3Config must subclass QLearningConfig"),
        (changed("def decide", "def choose"), {}, "Td3 must define decide"),
        (changed("spec.continuous", "spec.size"), {}, r"cannot build Td3: AttributeError.*mine.py, line \d+"),
        (changed("ahead.target_features)\n", "ahead.state)\n"), {}, r"update of td3 fails: AttributeError.*line \d+"),
        (changed("penalty - q", "q - q[:, None]"), {}, r"one value for each .* gives \[N, N\]"),
        (
            changed("batch.mean(penalty - q)", "batch.steps('rewards')"),
            {},
            "no column 'rewards'; did you mean 'reward'",
        ),
        (changed('["target_noise"]', '["target_nois"]'), {}, "did you mean 'target_noise'"),
        (changed("batch.mean(penalty - q)", "-q"), {}, "'policy' must be a scalar tensor"),
        (changed("penalty - q", "q.detach()"), {}, "'policy' has no gradient"),
        (changed('by_group["policy"]', 'by_group["actor"]'), {}, "no loss for the group 'policy'"),
        (changed("        return losses", "        return losses.by_group"), {}, "must return a Losses, not dict"),
        (
            changed("        return losses", "        losses.metrics['q 1'] = q[0]; return losses"),
            {},
            "'q 1' cannot name",
        ),
        (
            changed("period=", "learning_rate=self.hyperparameters['learning_rate'] / 2, period="),
            {},
            "the learning_rate of the group 'policy' is a computed tensor",
        ),
        (
            changed('self.hyperparameters["target_noise"]', "self.std").replace(
                "        self.policy =",
                "        self.std = 2 * self.hyperparameters['target_noise']\n        self.policy =",
            ),
            {"evolution__search": {"target_noise": {"uniform": [0, 1]}}},
            "one read in __init__",
        ),
        (changed("super().groups() | ", ""), {}, "critics.network.weights.0 is in no group"),
        (changed("[self.policy]", "[self.policy, self.critics]"), {}, "is in the groups 'critic' and 'policy'"),
        (changed(", (self.target_policy, self.policy)", ""), {}, "target_policy would never be updated"),
        (
            changed('{"continuous": ', '{"action": '),
            {},
            r"must give 'continuous' as float32\[7, 3\], but gives nothing",
        ),
        (changed('{"continuous": ', '{"continuous": 9 * '), {}, r"'continuous' in \[-1, 1\]"),
        (
            changed('self.hyperparameters["target_noise"]', "self.options.target_noise"),
            {"evolution__search": {"target_noise": {"uniform": [0, 1]}}},
            r"never reads self.hyperparameters\['target_noise'\]",
        ),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) and "\n" not in value else "",
)
def test_a_mistake_is_named_before_any_training(source, overrides, message):
    with pytest.raises(InputError, match=message):
        bench_of(source, **overrides)


def test_a_name_chooses_among_several_algorithms():
    assert config_of(TD3 + "class Other(rl.Sac): pass", algorithm__name="Other").algorithm.name == "other"


def test_a_name_that_is_both_built_in_and_in_the_inherited_file_is_refused():
    Path("mine.py").write_text("from covey import algorithms as rl\nclass DDPG(rl.Ddpg): pass\nclass B(rl.Sac): pass")
    base = {"env.id": "toys:Reach-v0", "algorithm.file": "mine.py"}
    with pytest.raises(InputError, match="both a built-in algorithm and a class in"):
        load_config(base, {"algorithm.name": "ddpg"})
    assert load_config(base, {"algorithm.name": "ddpg", "algorithm.file": "mine.py"}).algorithm.file
    assert load_config(base, {"algorithm.name": "ddpg", "algorithm.file": None}).algorithm.file is None


def test_a_built_in_algorithm_does_not_inherit_a_files_batch_size():
    algorithm = load_config(EXAMPLES / "td3.yaml", {"algorithm.name": "ppo"}).algorithm
    assert (algorithm.batch_size, algorithm.gamma) == (8, 0.98)


def test_a_key_may_have_the_name_of_a_method():
    source = TD3.replace("target_noise_clip", "anneal").replace("target_noise", "train")
    bench = bench_of(source, algorithm__anneal=0.25)
    assert bench.algorithm.hyperparameters["anneal"] == 0.25
    assert bench.train(1).metrics["policy_loss"].isfinite()


STATEFUL = """
import random, types
import numpy as np, torch
from covey import algorithms as rl

class Stateful(rl.Ddpg):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.beta = 1.0
        self.scratch = None
        self.plain = torch.ones(())
        self.schedule = types.SimpleNamespace(steps=0)
        self.generator = np.random.default_rng(0)
        self.register_buffer("kept", torch.ones(()))

    def after_step(self):
        %s
"""


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("self.beta *= 0.999", "self.beta"),
        ("self.plain.mul_(0.999)", "self.plain"),
        ("self.schedule.steps += 1", "self.schedule.steps"),
        ("self.kept = self.kept * 0.999", "replaces the tensor self.kept"),
        ("self.kept.fill_(self.generator.random())", "self.generator"),
        ("self.kept.fill_(random.random())", "from random"),
        ("self.kept.fill_(np.random.rand())", "from numpy.random"),
        ("self.kept.mul_(0.999); self.scratch = torch.rand(())", None),
    ],
)
def test_state_that_a_compiled_update_would_freeze_is_found(statement, named):
    found = bench_of(STATEFUL % statement).member.python_state
    assert named in found if named else found is None


def test_export_uses_the_version_of_the_file_that_trained_the_checkpoint():
    bench = bench_of(TD3)
    bench.train(1)
    run = RunDirectory(Path("run"))
    run.checkpoints.mkdir(parents=True)
    run.config.touch()
    run.named_checkpoint("best").write_bytes(bench.member.checkpoint().to_bytes())
    mirrored = changed("noise(self.policy", "noise(-self.policy")
    write({"mine.py": mirrored, "run/algorithm.py": mirrored})
    with pytest.raises(InputError, match=r"trained with a version of .*mine.py that is no longer there"):
        export(run.path, Path("policy.onnx"))

    write({"run/algorithm-until-1.py": TD3})
    export(run.path, Path("policy.onnx"))
    observation = np.array([[100.3, 100.6]])
    (action,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": observation})
    np.testing.assert_allclose(action[0], covey.load_policy("run").act(observation[0]), atol=1e-5)


def written_run():
    write({"mine.py": TD3})
    plan_run("toys:Reach-v0", {"algorithm.file": "mine.py"}, Path("run")).write()
    return Path("run")


def test_a_resume_says_how_to_take_a_new_key_and_which_defaults_change():
    run = written_run()
    write({"mine.py": changed("policy_delay: rl.Count = 2", "policy_delay: rl.Count = 3\n    extra: float = 0.0")})
    with pytest.raises(InputError, match=r"(?s)unknown key algorithm.extra.*add --reload-algorithm"):
        plan_run(None, {"algorithm.extra": 1}, run, resume=True)
    plan = plan_run(None, {"algorithm.extra": 1}, run, resume=True, reload_algorithm=True)
    assert plan.resolved.notes == ("algorithm.policy_delay changes from 2 to 3, the default of the reloaded file",)


def test_a_run_serves_as_a_config_after_its_files_are_gone():
    run = written_run()
    assert load_config(run).algorithm.file == str(Path("mine.py").absolute())
    Path("mine.py").unlink()
    assert load_config(run).algorithm.file == str((run / "algorithm.py").absolute())


@pytest.mark.filterwarnings("ignore:Field name")
def test_a_declaration_may_be_annotated():
    assert config_of(changed("    actions = ", "    actions: str = ")).needs.actions == "continuous"


def test_a_neighbour_finds_its_data_files_while_the_originals_are_unchanged():
    reader = "from importlib.resources import files\nSIZE = (files('sized') / 'size.txt').read_text()"
    write({"project/main.py": "from sized import SIZE", "project/sized/__init__.py": reader})
    write({"project/sized/size.txt": "7"})
    Path("run").mkdir()
    UserFiles.read(Path("project/main.py"), "network").write(Path("run/network.py"))
    assert load_file(Path("run/network.py"), "network", Path("project/main.py")).module.SIZE == "7"


def test_a_neighbour_with_the_name_of_one_of_coveys_packages_is_named():
    write({"project/main.py": "from replay import Buffer", "project/replay.py": "Buffer = list"})
    with pytest.raises(InputError, match="your module 'replay' clashes"):
        load_file(Path("project/main.py"), "algorithm")


def test_a_rate_of_its_own_that_is_set_to_zero_stays_zero():
    source = changed(
        "    policy_delay: rl",
        "    dropout_rate: float = 0.1\n    policy_learning_rate: float | None = None\n    policy_delay: rl",
    )
    hyperparameters = bench_of(source, algorithm__dropout_rate=0).algorithm.hyperparameters
    assert (hyperparameters["dropout_rate"], hyperparameters.policy_learning_rate) == (0, pytest.approx(3e-3))


def test_a_mutation_reaches_a_hyperparameter_that_the_acting_step_reads():
    bench = bench_of(
        changed("self.policy(features), inputs", 'self.policy(features) * self.hyperparameters["target_noise"], inputs')
    )
    inputs = ActingStep(bench.algorithm).dummy_inputs(4, np.random.default_rng(0))
    inputs["deterministic"][:] = True
    before = OnnxRuntime(bench.member.policy()).run(inputs)["continuous"]
    bench.algorithm.hyperparameters.change_to(bench.config.with_hyperparameters({"algorithm.target_noise": 0.4}))
    np.testing.assert_allclose(OnnxRuntime(bench.member.policy()).run(inputs)["continuous"], 2 * before, rtol=1e-5)


CLIPPED_VALUES = """
from covey import algorithms as rl
class Keys(rl.PpoConfig):
    extra_columns = {"value": ()}
class ClippedValues(rl.Ppo):
    options: Keys
    def decide(self, features, inputs):
        return super().decide(features, inputs) | {"value": self.values(features)}
    def losses(self, batch, features):
        losses = super().losses(batch, features)
        drift = self.values(features.trained) - batch.trained(batch.steps("value"))
        losses.metrics["drift"] = batch.mean(drift.abs())
        return losses
"""


def test_an_extra_column_travels_from_the_acting_step_to_the_loss():
    bench = bench_of(CLIPPED_VALUES, **SMALL_ON_POLICY, algorithm__epochs=1)
    assert bench.train(1).metrics["drift"] > 0.01, "the values' unit is set after the first round was collected"
    assert bench.train(1).metrics["drift"] < 1e-4


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_a_copy_of_a_file_keeps_exactly_the_neighbours_that_it_imports():
    kept = {
        "helpers.py": "from package.inner import A\nimport helpers",
        "package/__init__.py": "",
        "package/inner.py": "from . import deep\nA = deep.A",
        "package/deep.py": "A = 1",
        "loose/module.py": "B = 2",
        "relative.py": "C = 3",
        "late.py": "D = 4",
    }
    main = "import json, helpers\nfrom loose import module\nfrom .relative import C\n"
    main += "def total():\n    import late\n    return helpers.A + module.B + C + late.D"
    write(
        {f"project/{name}": text for name, text in (kept | {"main.py": main, "unused.py": "", "json.py": ""}).items()}
    )
    files = UserFiles.read(Path("project/main.py"), "algorithm")
    assert files.neighbours.keys() == kept.keys()
    Path("run").mkdir()
    files.write(Path("run/algorithm.py"))
    write({"project/package/deep.py": "A = 9"})
    assert UserFiles.read(Path("run/algorithm.py"), "algorithm").digest == files.digest
    assert UserFiles.read(Path("project/main.py"), "algorithm").digest != files.digest
    assert load_file(Path("project/main.py"), "algorithm").module.helpers.A == 9
    assert load_file(Path("run/algorithm.py"), "algorithm").module.total() == 10
