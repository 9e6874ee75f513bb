"""What keeps a thousand actors from costing a daemon more than a thousand times one."""

import asyncio
import subprocess
import sys
from collections import defaultdict
from types import SimpleNamespace

import pytest
from stage import Stage

from actor.collection import crowding
from actor.collection.pull_pace import PullPace
from common.config.loading import load_config
from common.rpc import round_trips
from evolver import service
from replay.waiting import Onlookers, Waiters


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)


def test_waiters_in_one_line_go_in_order_and_cost_no_more_for_being_many():
    waiters, served = Waiters(), []
    table = SimpleNamespace(room=0, looks=0)

    def has_room():
        table.looks += 1
        return table.room > 0

    async def insert(number):
        await waiters.until(has_room, line="table")
        table.room -= 1
        served.append(number)

    async def crowd():
        tasks = [asyncio.create_task(insert(number)) for number in range(1000)]
        await settle()
        tasks[0].cancel()
        tasks[2].cancel()
        table.room = 999
        waiters.admit()
        await insert("late")  # there is room, but others came first
        await asyncio.wait(tasks)

    asyncio.run(asyncio.wait_for(crowd(), 10))
    assert served == [1, *range(3, 1000), "late"]
    assert table.looks < 10 * 1000


def test_a_line_that_waits_holds_up_no_other_caller():
    async def pass_by():
        waiters, is_open = Waiters(), {}
        stuck = asyncio.create_task(waiters.until(lambda: False, line="table"))
        other = asyncio.create_task(waiters.until(lambda: bool(is_open)))
        await settle()
        is_open["now"] = True
        waiters.admit()
        await other
        return stuck.done()

    assert asyncio.run(asyncio.wait_for(pass_by(), 10)) is False


def test_one_release_lets_every_onlooker_go_whose_condition_holds():
    async def release():
        onlookers, over = Onlookers(), set()
        tasks = [asyncio.create_task(onlookers.until(lambda number=number: number in over)) for number in range(4)]
        await settle()
        over.update({0, 1, 3})
        tasks[0].cancel()
        onlookers.release()
        await settle()
        return [task.done() for task in tasks]

    assert asyncio.run(release()) == [True, True, False, True]


def test_the_actors_of_a_large_team_pull_less_often():
    stage = Stage({}, actors=32)
    assert stage.orders("actor-0").actor.pull_slowdown == 1
    for more, slowdown in ((1, 2), (31, 2), (1, 4)):
        for _ in range(more):
            stage.join("actor")
        stage.wait()
        assert stage.orders("actor-0").actor.pull_slowdown == slowdown
    for name, slowdown, pause in (("sac", 0, 0.2), ("sac", 4, 0.8), ("ppo", 4, 0)):
        pace = PullPace(load_config("CartPole-v1", {"algorithm.name": name}))
        pace.slowdown = slowdown
        assert pace.pause_seconds == pause


def test_round_trips_tell_a_slow_link_from_a_server_that_waits(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(round_trips, "time", SimpleNamespace(monotonic=lambda: clock.now))
    trips = round_trips.RoundTrips(defaultdict(float))
    assert not trips.is_mostly_link
    for link, held, is_mostly_link in ((0.1, 0.001, True), (0.1, 1, False), (0.1, 0.001, False)):
        trips.note_request()
        clock.now += link + held
        trips.note_reply(held)
        assert trips.is_mostly_link == is_mostly_link


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on open sockets")
def test_a_server_raises_its_limit_on_open_files_to_the_hard_one():
    code = (
        "import resource; from common.rpc.open_files import *; resource.setrlimit(resource.RLIMIT_NOFILE, (100, 200));"
        "raise_open_file_limit(); print(open_file_limit())"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b"200"


def test_the_evolver_warns_once_before_it_runs_out_of_files(monkeypatch):
    monkeypatch.setattr(service, "open_file_limit", lambda: 1024)
    stage = Stage({})
    served = service.EvolverService(stage.run, {}, lambda: None)
    for processes, warnings in ((400, 0), (450, 1), (500, 1)):
        served._attendees = set(range(processes))
        served._warn_if_short_of_files()
        assert stage.events().count("ulimit") == warnings


def test_an_actor_takes_longer_turns_only_while_it_mostly_waits_for_a_core(monkeypatch):
    clock, slices = SimpleNamespace(now=0.0, ran=0.0, waited=0.0), []
    monkeypatch.setattr(crowding, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(crowding, "_scheduler_times", lambda: (clock.ran, clock.waited))
    monkeypatch.setattr(crowding, "ask_for_slice", slices.append)
    usual, watch, states = sys.getswitchinterval(), crowding.Crowding(), []
    for ran, waited in ((5, 5), (0.1, 0.4), (1, 9), (4, 6), (0.1, 10), (9, 1)):
        clock.now, clock.ran, clock.waited = clock.now + 10, clock.ran + ran, clock.waited + waited
        watch.review()
        states.append(sys.getswitchinterval() > usual)
    assert states == [False, False, True, True, True, False]
    assert slices == pytest.approx([0.02, 0.02, 0.004, 0])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has such slices")
def test_asking_for_a_slice_keeps_a_lowered_priority():
    code = (
        "import os; from actor.collection.crowding import *; nice = os.nice(3);"
        "ask_for_slice(0.02); ask_for_slice(0); assert os.nice(0) == nice"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
