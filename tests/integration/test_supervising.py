"""How `covey train` restarts and stops its children. All but the last test have pretenders in their place."""

import errno
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from harness import BIN, is_running, sets, wait_for
from offline import SMALL

from common.errors import RunError
from common.rpc.invitations import Invitation
from common.runs.checkpoint import Checkpoint
from common.runs.summary import Summary
from covey.client import Client, UnreachableError
from covey.local import child, restarts, stopping
from covey.local.launcher import Launcher
from covey.local.running import run_to_the_end
from covey.local.supervisor import Supervisor
from covey.output.display import Progress
from evolver.storage.database import Database
from evolver.storage.planning import plan_run
from evolver.storage.state import RunState

ROLES = ("learner", "evolver", "replay", "actor")
PRETENDER = (sys.executable, "-m", "pretender")


def starts(role):
    """The process, its helper and the bytes that it was handed, for each time that the role has started."""
    path = Path(f"{role}.starts")
    return [list(map(int, line.split())) for line in path.read_text().splitlines()] if path.exists() else []


def survivors(*roles):
    found = []
    for pid in (pid for role in roles for start in starts(role) for pid in start[:2]):
        with suppress(psutil.NoSuchProcess):
            found += filter(is_running, [psutil.Process(pid)])
    return found


@pytest.fixture
def pretending(monkeypatch):
    monkeypatch.setattr(child, "_COVEY", PRETENDER)
    monkeypatch.setattr(stopping, "_LOOK_SECONDS", 0.05)

    def supervisor(**conduct):
        monkeypatch.setenv("PRETEND", json.dumps(conduct))
        plan = plan_run("pendulum", {"actor.count": 1}, Path("run"))
        plan.write()
        made = Supervisor(plan, Launcher(plan.directory.logs), Progress(quiet=False), "cpu", None, None, b"x" * 200_000)
        monkeypatch.setattr(made, "_poll", lambda: False)  # a pretender gives no status
        monkeypatch.setattr(made._client, "stop", lambda failure: None)
        return made

    yield supervisor
    wait_for(lambda: not survivors(*ROLES), "every descendant to exit", 10)


def wait_until_ready(supervisor):
    wait_for(lambda: all(map(starts, ROLES)) and all(each.is_ready for each in supervisor._launcher.children))


@contextmanager
def running(supervisor):
    with ThreadPoolExecutor() as pool:
        ended = pool.submit(supervisor.run)
        try:
            wait_until_ready(supervisor)
            yield ended
        finally:
            supervisor.kill()


def test_every_role_is_restarted_with_a_warning_and_what_it_left_behind_is_killed(pretending, capsys):
    supervisor = pretending()
    with running(supervisor) as ended:
        first = survivors(*ROLES)
        for role in ROLES:
            psutil.Process(starts(role)[0][0]).kill()
        wait_for(lambda: all(len(starts(role)) == 2 for role in ROLES), "the successors")
        wait_for(lambda: not any(map(is_running, first)), "the first helpers to end")
        supervisor.interrupt()
        ended.result()
    assert capsys.readouterr().out.count("was killed (SIGKILL, perhaps for lack of memory), so it is started") == 4
    assert [handed for *_, handed in starts("actor")] == [200_000, 200_000]
    assert supervisor.summary.status == "interrupted"


@pytest.mark.parametrize(
    ("conduct", "count", "message"), [("crashes", 3, "restarted 2 times"), ("raises", 2, "KeyError: 'a bug'")]
)
def test_a_crash_loop_fails_the_run(pretending, monkeypatch, conduct, count, message):
    monkeypatch.setattr(restarts, "MOST_RESTARTS", 2)
    with pytest.raises(RunError, match=f"(?s)^actor-0 failed.*{message}"):
        pretending(actor=conduct).run()
    assert len(starts("actor")) == count
    assert json.loads(Path("run/summary.json").read_text())["status"] == "failed"


def test_one_crash_a_day_never_spends_the_budget():
    budget = restarts.RestartBudget()
    dead = SimpleNamespace(name="actor-0", exception=lambda: "MemoryError", error=lambda: RunError("it failed"))
    assert not any(budget.spend(dead, day * 86_400) for day in range(30))
    assert budget.spend(dead, 29 * 86_400 + 10)


def test_a_stop_waits_for_a_save_that_advances_but_not_for_a_hung_actor_or_an_import(pretending, monkeypatch, capsys):
    monkeypatch.setattr(child, "SAVING_PATIENCE", 1.5)
    monkeypatch.setattr(child, "BRIEF_PATIENCE", 2)
    monkeypatch.setattr(stopping, "_FIRST_WORD_SECONDS", 1)
    supervisor = pretending(replay="saves slowly", evolver="outlives replay", actor="hangs", learner="imports")
    with running(supervisor) as ended:
        supervisor.interrupt()
        wait_for(lambda: not survivors("actor", "learner"), "the actor to be given up")
        Path("enough").touch()
        ended.result()
    assert Path("saved").exists()
    output = capsys.readouterr().out
    assert "Waiting for replay-0 to save its experience" in output
    assert "actor-0 was killed before it could close its environment, since it made no progress" in output


def test_a_stuck_save_and_a_suspended_one_are_errors(pretending, monkeypatch):
    monkeypatch.setattr(child, "SAVING_PATIENCE", 0.6)
    monkeypatch.setattr(stopping, "BRIEF_PATIENCE", 0.2)
    supervisor = pretending(replay="hangs")
    with running(supervisor) as ended:
        psutil.Process(starts("evolver")[0][0]).suspend()
        supervisor.interrupt()
        error = str(ended.exception())
    assert "replay-0 was killed before it could save its experience, since it made no progress" in error
    assert "evolver was killed before it could store the run, since it is suspended" in error


@pytest.mark.parametrize("role", ["evolver", "replay"])
def test_ctrl_c_raises_a_failed_last_save_and_never_advises_a_resume(pretending, capsys, role):
    def press_ctrl_c():
        wait_until_ready(supervisor)
        Summary(run_dir=Path("run"), status="interrupted", updates=7).write()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    supervisor = pretending(**{role: "fails to save"})
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press_ctrl_c).start()
    with pytest.raises((RunError, KeyboardInterrupt), match=f"^{role}(-0)? failed: the disk is full"):
        run_to_the_end(supervisor, [])
    signal.signal(signal.SIGINT, usual)
    assert "--resume" not in capsys.readouterr().out
    summary = Summary.read(supervisor.directory)
    assert (summary.status, summary.updates) == ("failed", 7)


def test_a_second_ctrl_c_does_not_wait_for_the_save(pretending):
    def press_ctrl_c_twice():
        wait_until_ready(supervisor)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        wait_for(lambda: any(each.progress_reports for each in supervisor._launcher.children), "the save")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    supervisor = pretending(replay="saves slowly")
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press_ctrl_c_twice).start()
    with pytest.raises(KeyboardInterrupt):
        run_to_the_end(supervisor, [])
    signal.signal(signal.SIGINT, usual)
    assert (supervisor.summary.status, Path("saved").exists()) == ("interrupted", False)


def test_a_run_whose_evolver_left_no_summary_is_summed_up_from_its_stored_state(pretending):
    supervisor = pretending()
    with closing(Database(supervisor.directory.database)) as database:
        database.save(RunState(inserted={0: 700}))
    with running(supervisor):
        supervisor.kill()
    assert Summary.read(supervisor.directory).env_steps == 700


def test_the_supervisor_survives_a_disk_with_no_room_for_its_output_or_summary(pretending, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    supervisor = pretending(evolver="fails to save")
    monkeypatch.setattr(Summary, "write", full)
    monkeypatch.setattr(Progress, "say", full)
    with running(supervisor) as ended:
        supervisor.interrupt()
        assert "evolver failed: the disk is full" in str(ended.exception())
    assert supervisor.summary.status == "failed"


ORPHANING = f"""
import pathlib, time
from covey.local import child
from covey.local.launcher import Launcher
child._COVEY, child.SAVING_PATIENCE = {PRETENDER}, 1
launcher = Launcher(pathlib.Path())
for role in ("replay", "learner"):
    launcher.start(role, role)
time.sleep(600)
"""


def test_an_orphan_lives_only_while_it_makes_progress(monkeypatch):
    monkeypatch.setenv("PRETEND", json.dumps({"replay": "saves slowly", "learner": "hangs"}))
    with subprocess.Popen([sys.executable, "-c", ORPHANING], process_group=0) as launcher:
        try:
            wait_for(lambda: starts("replay") and starts("learner"), "the children")
        finally:
            os.killpg(launcher.pid, signal.SIGHUP)  # as when its terminal is closed
    wait_for(lambda: not survivors("learner"), "the stuck orphan to end")
    Path("enough").touch()
    wait_for(lambda: not survivors("replay"), "the other orphan to end, with its helper")
    assert Path("saved").exists()
    assert "made no progress for 1 s" in Path("learner.log").read_text()


@pytest.mark.slow
def test_a_real_run_outlives_each_of_its_processes_and_stops_on_ctrl_c_to_the_whole_group():
    def more_updates(than):
        with suppress(UnreachableError):
            return (updates := client.status()["run"]["updates"]) > than + 20 and updates

    # Settings for a cluster, as in the shell of someone who also lends an actor to another's run.
    cluster = {"COVEY_TLS": "auto", "COVEY_ALLOW": "nothing", "COVEY_TOKEN": Invitation("a" * 32, "b" * 64).token}
    command = [BIN / "covey", "train", "toys:Reach-v0", *sets(SMALL | {"stop.env_steps": None}), "--run-dir", "run"]
    with Path("output").open("w") as output:
        launcher = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | cluster, process_group=0)
    try:
        port = wait_for(lambda: Path("output").read_text().partition("evolver port ")[2].partition(")")[0])
        client = Client(f"127.0.0.1:{port}")
        updates = wait_for(lambda: more_updates(0), "training")
        for roles in (["actor"], ["evolver", "replay", "learner"]):
            # A dying process has no command line, so they are all found before any is killed.
            children = {each.cmdline()[4]: each for each in psutil.Process(launcher.pid).children() if is_running(each)}
            for role in roles:
                children[role].kill()
            wait_for(lambda: f"warning: {role}-0 was killed" in Path("output").read_text(), "a warning")  # noqa: B023
            updates = wait_for(lambda: more_updates(updates), f"training without the first {roles}")  # noqa: B023
        client.close()
        family = psutil.Process(launcher.pid).children(recursive=True)
        os.killpg(launcher.pid, signal.SIGINT)
        assert launcher.wait(60) == 130
    finally:
        launcher.kill()
        print(Path("output").read_text())
    assert Path("output").read_text().count("so it is started again (restart 1 of") == 4
    assert not any(map(is_running, family))
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["status"] == "interrupted"
    assert Checkpoint.read(Path("run/checkpoints/latest.safetensors")).state["updates"] == summary["updates"] >= updates
