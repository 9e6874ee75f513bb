import json
import time
from contextlib import nullcontext

import pytest
from chaos import Chaos
from namespaces import Network, can_make_namespaces


@pytest.fixture
def chaos(cluster, monkeypatch):
    monkeypatch.setenv("COVEY_TOKEN", "secret")
    with Network() if can_make_namespaces() else nullcontext() as network:
        yield Chaos(cluster, network, seed=0)


def audit(chaos):
    report = chaos.finish()
    print(json.dumps(report, indent=2))
    assert report["steps_duplicated"] == 0
    assert report["steps_lost"] < report["steps_taken"] / 2


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_run_survives_every_kind_of_fault_in_every_role(chaos):
    for fault in chaos.plan(rounds=1):
        chaos.strike(*fault)
    audit(chaos)


@pytest.mark.long
def test_half_an_hour_of_faults(chaos):
    started = time.monotonic()
    for fault in chaos.plan(rounds=1000):
        chaos.strike(*fault)
        if time.monotonic() - started > 1800 and chaos.faults.total() >= 100:
            break
    audit(chaos)
