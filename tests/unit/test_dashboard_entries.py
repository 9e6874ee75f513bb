import os
import shutil
from contextlib import closing

from written_runs import written_run

from common.runs.directory import RunDirectory
from covey.comparison.differences import config_differences
from evolver.dashboard.differences import Differences
from evolver.dashboard.stored import open_directory
from evolver.dashboard.video import save_video
from evolver.storage.database import Database


def test_the_differences_follow_a_folder_that_is_trained_in_again(caplog):
    paths = [written_run("a", [1]), written_run("b", [1], overrides={"algorithm.gamma": 0.912345})]
    differences = Differences([RunDirectory(path) for path in paths], config_differences)
    before = [{"algorithm.gamma": "0.99"}, {"algorithm.gamma": "0.9123"}]
    assert differences() == before
    shutil.rmtree("b")
    assert differences() == before
    assert "cannot compare" in caplog.text
    written_run("b", [1], seed=4)
    assert differences() == [{"seed": "0"}, {"seed": "4"}]


def test_a_video_is_described_only_by_its_own_record():
    directory = RunDirectory(written_run("a", [1, 5, 2]))
    with closing(Database(directory.database)) as database:
        state = database.load()
        save_video(directory, database, b"video", state.best)
        database.save(state)
    with open_directory(directory) as source:
        origin = source.entry(0, "a").video_origin
        assert (origin.member, origin.env_steps) == (0, 2000)
        os.utime(directory.video, (1, 1))
        assert source.entry(0, "a").video_origin is None
