"""How events reach callbacks, without a run."""

import dataclasses
import functools
import pickle
from pathlib import Path

import pytest

import covey
from covey import callbacks
from covey.callbacks import Dispatcher, checked


def progress(steps):
    unknown = dict.fromkeys(("progress", "train_return", "eval_return"))
    return covey.ProgressEvent(env_steps=steps, seconds=0, updates=0, steps_per_second=0, status={}, **unknown)


def checkpoint(steps):
    return covey.CheckpointEvent(env_steps=steps, seconds=0, member=0, updates=0, path=Path("a"))


def delivered(functions, events, stop=None, on_failure=None):
    dispatcher = Dispatcher(functions, stop or pytest.fail, on_failure or pytest.fail)
    for event in events:
        dispatcher.post(event)
    dispatcher.close()
    dispatcher.deliver()
    return dispatcher


def test_a_slow_callback_gets_every_milestone_and_only_the_newest_progress():
    seen = []
    delivered([seen.append], [progress(1), checkpoint(2), progress(3), progress(4), checkpoint(5)])
    assert [event.env_steps for event in seen] == [2, 4, 5]


def test_the_backlog_is_bounded_and_what_it_drops_is_counted(monkeypatch):
    monkeypatch.setattr(callbacks, "_MOST_WAITING", 3)
    seen = []
    with pytest.warns(UserWarning, match="missed 2 events"):
        delivered([seen.append], map(checkpoint, range(5)))
    assert [event.env_steps for event in seen] == [2, 3, 4]


def test_a_callback_that_raises_is_dropped_and_the_others_go_on():
    seen, causes = [], []
    dispatcher = delivered([lambda _: 1 / 0, seen.append], map(checkpoint, range(2)), on_failure=causes.append)
    assert isinstance(dispatcher.failure, ZeroDivisionError)
    assert (len(seen), causes) == (2, ["the callback <lambda> raised ZeroDivisionError('division by zero')"])


def test_an_event_stops_its_run_and_is_plain_data():
    stops, event = [], checkpoint(1)
    delivered([lambda each: each.stop()], [event], stop=lambda: stops.append(True))
    assert stops == [True]
    assert dataclasses.asdict(pickle.loads(pickle.dumps(event))) == dataclasses.asdict(event)


def test_returning_false_does_not_stop_the_run_in_silence():
    def on_step(event):
        return False

    with pytest.warns(UserWarning, match=r"on_step returned False.*event\.stop\(\)"):
        delivered([on_step], [checkpoint(1)])


def test_one_callback_needs_no_list():
    partial = functools.partial(print, flush=True)
    assert (checked(print), checked((print, partial)), checked(None)) == ([print], [print, partial], [])


async def coroutine(event):
    pass


@pytest.mark.parametrize(
    ("callback", "message"),
    [(object(), "cannot be called"), (dict, "is a class"), (coroutine, "coroutine"), (lambda: None, "one argument")],
)
def test_an_unusable_callback_is_refused_before_the_run_is_written(callback, message):
    with pytest.raises(covey.InputError, match=message):
        covey.train("pendulum", "run", callbacks=[callback])
    assert not Path("run").exists()


def test_after_an_interrupt_the_backlog_is_skipped_but_not_the_end():
    seen = []
    dispatcher = Dispatcher([seen.append], pytest.fail, pytest.fail)
    summary = covey.Summary(run_dir="run", status="interrupted")
    for event in (checkpoint(1), checkpoint(2), covey.EndEvent(env_steps=2, seconds=0, summary=summary)):
        dispatcher.post(event)
    dispatcher.close()
    with pytest.warns(UserWarning, match="missed 2 events"):
        dispatcher.deliver(-1)
    assert [event.kind for event in seen] == ["end"]
