"""How a class from a script is told from another version of it."""

import functools
from pathlib import Path

import pytest

from common.config.loading import load_config
from covey.local.fingerprint import fingerprint
from covey.local.objects import Namer
from covey.script_environments import pack_for_a_new_run
from covey.sweeps.configs import TrialConfigs
from covey.sweeps.space import read_space

SCRIPT = """
import toys
class Shop(toys.Reach):
    def __init__(self, price=1):
        self.seed = SIZE * price
"""


def shop(**variables):
    namespace = {"__name__": "__main__", "SIZE": 1} | variables
    exec(SCRIPT, namespace)
    return namespace["Shop"]


def test_only_the_globals_that_the_code_reads_count():
    assert fingerprint(shop(seed=0)) == fingerprint(shop(seed=1)) == fingerprint(shop())
    assert fingerprint(shop(SIZE=2)) != fingerprint(shop())


def test_a_sweeps_config_warns_if_its_name_now_stands_for_something_else(monkeypatch, recwarn):
    monkeypatch.setattr("__main__.Shop", bare := shop(), raising=False)
    swept = functools.partial(bare, price=7)
    Path("best.yaml").write_text(TrialConfigs(swept, {}, read_space({"gamma": [0.9]})).as_yaml({}, 0))
    pack_for_a_new_run(load_config("best.yaml", Namer().in_mapping({"env.id": swept})))
    assert not recwarn
    with pytest.warns(UserWarning, match="not as it was when this config was written"):
        pack_for_a_new_run(load_config("best.yaml", Namer().in_mapping({})))


def test_a_kwarg_may_be_named_like_a_section():
    assert list(read_space({"env": {"kwargs": {"parameters": {"uniform": [0, 1]}}}})) == ["env.kwargs.parameters"]
