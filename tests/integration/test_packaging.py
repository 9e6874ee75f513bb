import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from harness import BIN
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


def test_the_wheel_trains_a_preset_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    install = [BIN / "uv", "pip", "install", "--offline", "--no-deps", "--python", "env/bin/python"]
    subprocess.run([*install, next(tmp_path.glob("*.whl"))], check=True)
    # The dependencies are borrowed. A path added this way is not searched for the link to the checkout.
    (next(tmp_path.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(str(Path(pytest.__file__).parents[1]))
    command = ["env/bin/covey", "train", "pendulum", "--set", "stop.updates=10"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": ""}, text=True)
    assert "Finished: return" in output


@pytest.mark.parametrize(
    ("package", "stub", "stamp"),
    [
        ("protobuf", "replay_pb2.py", r"Python Version: (\S+)"),
        ("grpcio", "replay_pb2_grpc.py", r"GENERATED_VERSION = '(.+)'"),
    ],
)
def test_the_floors_match_the_stubs_stamps(package, stub, stamp):
    assert f"{package}>={re.search(stamp, (ROOT / 'common/v1' / stub).read_text())[1]}" in DEPENDENCIES


def test_the_actors_requirements_are_the_projects_own_without_torch():
    listed = {line for line in (ROOT / "requirements/actor.txt").read_text().splitlines() if not line.startswith("#")}
    assert listed < set(DEPENDENCIES)
    assert not any(line.startswith("torch") for line in listed)


def test_an_actor_imports_nothing_beyond_its_requirements():
    listed = (ROOT / "requirements/actor.txt").read_text().splitlines()
    absent = {canonicalize_name(Requirement(each).name) for each in DEPENDENCIES if each not in listed}
    modules = [name for name, owners in packages_distributions().items() if canonicalize_name(owners[0]) in absent]
    assert "torch" in modules
    script = f"""
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys({modules}))
import actor, covey.cli, covey.demonstrations.recording, covey.keeper
for module in pkgutil.walk_packages(actor.__path__, "actor."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
