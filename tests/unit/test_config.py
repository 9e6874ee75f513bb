import json
from pathlib import Path

import pytest
from pydantic import BaseModel

from common.config import Config, yaml_text
from common.config.algorithms import ALGORITHMS
from common.config.environments import ENVIRONMENTS
from common.config.loading import load_config
from common.config.sources import parse_assignments, preset_names
from common.errors import InputError

CLEAN = """\
env:
  id: Pendulum-v1
algorithm:
  name: sac
  learning_rate: 0.0003
replay:
  capacity: 1000000
seed: 10
"""


def load(content, name="config.yaml", **overrides):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(name, overrides)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("0.0003", "3e-4"),
        CLEAN.replace("0.0003", "'3E-4'"),
        CLEAN.replace("1000000", "1e6"),
        CLEAN.replace("1000000", "1_000_000"),
        CLEAN.replace("seed: 10", "seed: 010"),
        CLEAN.replace("sac", "SAC"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\t\n"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace("  ", "\xa0\xa0"),
        CLEAN + "network:\n  # hidden: [64]\n",
        CLEAN + "network: {memory: off}\n",
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        ("# café\n" + CLEAN).replace("\n", "\r\n").encode("utf-16"),
        "env.id: Pendulum-v1\nalgorithm.learning_rate: 3e-4\nreplay.capacity: 1e6\nseed: 10",
    ],
)
def test_however_it_was_typed_or_saved(content):
    assert load(content) == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "seed: 3\n", "config.yaml, line 9: duplicate key seed, first given on line 8"),
        (
            CLEAN.replace("learning_rate", "lerning_rate"),
            "line 5: unknown key algorithm.lerning_rate; .*'learning_rate'",
        ),
        (CLEAN.replace("  id", "  idd"), "line 2: unknown key env.idd; did you mean 'id'"),
        (CLEAN + "gamma: 0.9\n", "line 9: unknown key gamma; did you mean algorithm.gamma"),
        (CLEAN.replace("0.0003", ".nan"), "line 5: algorithm.learning_rate must be a finite number"),
        (CLEAN.replace("learning_rate: 0.0003", "batch_size: true"), "line 5: algorithm.batch_size must be a number"),
        (CLEAN.replace("1000000", "1.5"), "line 7: replay.capacity must be a valid integer"),
        (CLEAN.replace("sac", "sca"), "line 4: unknown algorithm.name 'sca'; did you mean 'sac'"),
        (CLEAN.replace("  id", "\tid"), "config.yaml, line 2: .*not a tab"),
        ("", "config.yaml is empty"),
        ("- a\n", "must hold keys and values"),
        ("seed: 1\n", "env.id is required"),
        ("extends: config.yaml\n", "extends itself"),
        ("extends: pendulm\n", "line 1: extends: .*did you mean 'pendulum'"),
        ("env: &a {kwargs: *a}\n", "refers to itself"),
        ("env: !!python/object/apply:os.getcwd []\n", "not valid YAML"),
        (CLEAN.replace("1000000", "500"), r"replay.min_size \(1000\) is more than replay.capacity \(500\)"),
        ("#" * 300_000, "larger than a config may be"),
        (b"\x89PNG\r\n\x1a\n\x00\x00", "cannot read config.yaml as text; save it as UTF-8"),
        (CLEAN.encode("utf-16-be"), "cannot read config.yaml as text; save it as UTF-8"),
        (CLEAN.encode("utf-32"), "cannot read config.yaml as text; save it as UTF-8"),
        (("# café\n" + CLEAN).encode("cp1252"), "cannot read config.yaml as text; save it as UTF-8"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "expands to more"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_is_named(content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_layers_are_defaults_then_extends_then_file_then_overrides():
    load("extends: pendulum\nalgorithm: {gamma: 0.5, n_step: 7}\nnetwork: {file: net.py}", "base/base.yaml")
    config = load("extends: base/base.yaml\nalgorithm: {gamma: 0.6, tau: 0.3}\nstop:\n", **{"algorithm.tau": 0.4})
    assert (config.env.id, config.env.copies, config.stop.return_) == ("Pendulum-v1", 8, -200)
    assert (config.algorithm.n_step, config.algorithm.gamma, config.algorithm.tau) == (7, 0.6, 0.4)
    assert config.network.file == str(Path("base/net.py").absolute())


def test_switching_algorithm_drops_only_inherited_keys_that_it_lacks():
    source = {"env": {"id": "A-v0"}, "algorithm": {"gamma": 0.5, "target_entropy": -2}}
    assert load_config(source, {"algorithm.name": "dqn"}).algorithm.gamma == 0.5
    with pytest.raises(InputError, match="belongs to sac, tqc, apex_sac, not to dqn"):
        load_config(source, {"algorithm.name": "dqn", "algorithm.target_entropy": -2})


def test_assignments_are_yaml():
    given = ["a=1e3", "b=[1, 2]", "c=null", "d=x=y", "e=my_module:Env-v0"]
    assert parse_assignments(given) == {"a": 1000, "b": [1, 2], "c": None, "d": "x=y", "e": "my_module:Env-v0"}
    with pytest.raises(InputError, match="KEY=VALUE"):
        parse_assignments(["gamma"])


def test_memory_alone_gives_a_window():
    assert load_config("A-v0").needs.window == (0, 1, 2)
    assert load_config("A-v0", {"network.memory": "GRU"}).needs.window == (4, 8, 3)


@pytest.mark.parametrize("preset", preset_names())
def test_a_resolved_config_reads_back_the_same(preset):
    config = load_config(
        preset, {"network": {"file": "a.py", "arguments": {"text": "1e3", "word": "no", "small": 1e-7}}}
    )
    assert load(yaml_text.dump(config.model_dump(mode="json"))) == config
    assert load(json.dumps(config.model_dump()), "config.json") == config


def test_a_worker_of_the_first_release_knows_every_key_that_it_is_sent():
    stored = Path(__file__).parents[1] / "stored/0.1/run/config.yaml"
    known, config = yaml_text.parse(stored.read_text(), "")[0], load_config(stored)
    assert json.loads(config.for_workers(first_release=True)) == known
    annealed = load_config(stored, {"algorithm.anneal_updates": 5})
    assert Config.model_validate_json(annealed.for_workers()) == annealed


def test_a_section_given_as_text_is_not_lost_under_an_override():
    with pytest.raises(InputError, match=r"write algorithm: \{name: ppo\}"):
        load_config({"env": {"id": "Pendulum-v1"}, "algorithm": "ppo"}, {"algorithm.gamma": 0.9})


def test_every_key_is_described():
    sections = [
        Config,
        *ALGORITHMS.values(),
        *ENVIRONMENTS.values(),
        *(field.annotation for field in Config.model_fields.values()),
    ]
    sections = [section for section in sections if isinstance(section, type) and issubclass(section, BaseModel)]
    assert len(sections) > 10
    assert not [name for section in sections for name, field in section.model_fields.items() if not field.description]
