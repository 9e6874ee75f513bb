"""What `env.id` may name, and where its module is found."""

import functools
import sys
import threading
from pathlib import Path
from types import ModuleType

import gymnasium
import pytest
import quirks
from offline import random_ticks, spec_of

from actor.environments import open_environment
from actor.environments.gymnasium import handover
from common.config.loading import load_config
from common.errors import InputError
from covey.local.objects import Namer, pack_for_actors

MODULE = """
import gymnasium, quirks
class Pendulum(quirks.Side):
    action_space = gymnasium.spaces.Discrete({})
def make(): return Pendulum()
instance = Pendulum()
"""


@pytest.fixture(autouse=True)
def _nothing_stays_handed():
    yield
    handover.handed.clear()


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def choices(config):
    return open_environment(config.env, 1).spec.branches


@pytest.mark.parametrize(
    "name", ["shop:Pendulum", "shop:make", "shop.py:Pendulum", "more/stall.py:make", "more.stall:make"]
)
def test_a_class_or_factory_beside_the_config_is_found_from_any_folder(name, monkeypatch):
    for file in ("project/shop.py", "project/more/stall.py"):
        write(file, MODULE.format(7))
    write("project/run.yaml", f"env: {{id: '{name}'}}")
    config = load_config("project/run.yaml")
    monkeypatch.chdir("/")
    assert choices(config) == (7,)


def test_two_projects_may_name_their_modules_alike():
    for number in (3, 4):
        write(f"project{number}/shop.py", MODULE.format(number))
        write(f"project{number}/run.yaml", "env: {id: 'shop:make'}")
    assert [choices(load_config(f"project{number}/run.yaml")) for number in (3, 4, 3)] == [(3,), (4,), (3,)]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("shop:Pendulun", "did you mean 'Pendulum'"),
        ("shop:instance", "is a Pendulum; name a class"),
        ("queue:make", "queue.py has the same name as .*rename your file"),
        ("Shop-v0", "put its module first"),
        ("__main__:Shop", "not saved with the run.*--set env.id="),
    ],
)
def test_a_name_that_cannot_work_is_explained(name, message):
    for file in ("shop.py", "queue.py"):
        write(file, MODULE.format(2))
    with pytest.raises(InputError, match=message):
        choices(load_config(name))


def test_a_well_known_suite_is_imported_for_its_bare_id_or_named_if_it_is_missing(monkeypatch):
    for env_id in [each for each in gymnasium.registry if each.startswith("MinAtar/")]:  # from other tests
        monkeypatch.delitem(gymnasium.registry, env_id)
    suite = ModuleType("minatar.gym")
    suite.register_envs = lambda: gymnasium.register("MinAtar/Side-v1", quirks.Side)
    monkeypatch.setitem(sys.modules, "minatar.gym", suite)
    monkeypatch.setitem(sys.modules, "ale_py", None)
    assert choices(load_config("MinAtar/Side-v1")) == (2,)
    del gymnasium.registry["MinAtar/Side-v1"]
    with pytest.raises(InputError, match=r"pip install 'covey\[atari\]'"):
        choices(load_config("ALE/Side-v5"))


@pytest.mark.parametrize(
    ("toy", "kwargs"),
    [
        ("ReadsArguments", {}),
        ("NoInfo", {}),
        ("PlainReset", {}),
        ("Configured", {"wage": 2}),
        ("normalized_and_clipped", {}),
    ],
)
def test_the_usual_ways_of_writing_one_all_run(toy, kwargs, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "--epochs", "3"])
    ticks = random_ticks(f"quirks:{toy}", 10, env__kwargs=kwargs)
    assert [outcome.length for outcome in ticks[-1].outcomes] == [10, 10]
    assert sys.argv == ["train.py", "--epochs", "3"]


@pytest.mark.parametrize(
    ("wrappers", "low", "high"),
    [
        (["ClipAction"], (-2,), (2,)),
        ([{"name": "RescaleAction", "kwargs": {"min_action": [0], "max_action": [5]}}], (0,), (5,)),
    ],
)
def test_wrappers_of_actions_work(wrappers, low, high):
    action = spec_of("Reach", env__id="Pendulum-v1", env__wrappers=wrappers).action
    assert (action.low, action.high) == (low, high)
    assert not any(tick.problems for tick in random_ticks("Reach", 5, env__id="Pendulum-v1", env__wrappers=wrappers))


def test_an_environment_cannot_change_its_own_config():
    given = {"env__kwargs": {"rules": {"wage": 1}}, "env__reset_options": {"bonus": 2}}
    ticks = random_ticks("quirks:Consumes", 20, **given)
    assert [outcome.total_reward for tick in ticks for outcome in tick.outcomes] == [30] * 4


def test_a_change_in_a_scripts_object_changes_the_environments_version():
    def version(script):
        names = {"__name__": "__main__", "quirks": quirks}
        exec(script, names)
        config = load_config(Namer().in_source(names["make"]))
        pack_for_actors(config)
        return config.env.version

    script = "WAGE = 1\nclass Mine(quirks.Side):\n    def pay(self, action): return WAGE + 5\nmake = lambda: Mine()"
    assert version(script) == version(f"# a comment\n{script}")
    assert len({version(script.replace(*edit)) for edit in (("", ""), ("= 1", "= 2"), ("+ 5", "- 5"))}) == 3


def test_max_steps_replaces_a_factorys_own_limit():
    Path("shop.py").write_text(
        "import gymnasium\ndef make(): return gymnasium.make('Pendulum-v1', max_episode_steps=3)"
    )
    assert random_ticks("shop:make", 5, copies=1, env__max_steps=5)[-1].outcomes[0].length == 5


def test_objects_get_names_and_reach_a_process_of_their_own():
    class Local(quirks.Side):
        action_space = gymnasium.spaces.Discrete(5)

    namer = Namer()
    assert namer.in_source(quirks.Side) == "quirks:Side"
    assert namer.folders == [str(Path(quirks.__file__).parent)]
    source = {"env": {"id": functools.partial(Local), "wrappers": [lambda env: env], "subprocess": True}}
    config = load_config(namer.in_source(source))
    assert config.env.id == "__main__:Local"
    environment = open_environment(config.env, 1)
    environment.close()
    assert environment.spec.branches == (5,)


def test_an_instance_or_what_cannot_be_pickled_is_refused():
    with pytest.raises(InputError, match="give the class Side"):
        Namer().in_source(quirks.Side())
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"cannot be handed to the actors .*lock"):
        pack_for_actors(load_config(Namer().in_source(lambda: lock and quirks.Side())))
