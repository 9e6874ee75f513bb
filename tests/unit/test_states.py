"""The states of a run and of a member, and every transition between them."""

import pytest

from evolver.phases import TRANSITIONS, RunPhases
from evolver.reporting.status import member_state
from evolver.storage.state import Member, RunState

MOVES = {
    "running": RunPhases.resume,
    "paused": RunPhases.pause,
    "finishing": RunPhases.begin_finishing,
    "stopping": lambda phases: phases.stop("solved"),
    "ended": RunPhases.end,
}
ROUTES = {
    "running": [],
    "paused": ["paused"],
    "finishing": ["finishing"],
    "stopping": ["stopping"],
    "ended": ["stopping", "ended"],
}
ALLOWED = {
    ("running", "paused"),
    ("running", "finishing"),
    ("running", "stopping"),
    ("paused", "running"),
    ("paused", "stopping"),
    ("finishing", "stopping"),
    ("stopping", "ended"),
}


def run_in(phase):
    state = RunState()
    phases = RunPhases(state)
    for each in ROUTES[phase]:
        MOVES[each](phases)
    return phases, state


@pytest.mark.parametrize("start", TRANSITIONS)
@pytest.mark.parametrize("end", TRANSITIONS)
def test_a_run_makes_only_the_stated_transitions(start, end):
    phases, state = run_in(start)
    if (start, end) in ALLOWED:
        MOVES[end](phases)
        assert phases.phase == end
    else:
        with pytest.raises(ValueError, match=f"is {start} cannot become {end}"):
            MOVES[end](phases)
        assert phases.phase == start
    assert (phases.outcome is not None) == (phases.phase in ("stopping", "ended"))
    assert RunPhases(state).phase == ("paused" if phases.phase == "paused" else "running")


@pytest.mark.parametrize("start", TRANSITIONS)
def test_a_crash_ends_a_run_from_any_phase_and_keeps_its_pause(start):
    phases, state = run_in(start)
    phases.crash("disk full")
    assert (phases.reported_state(lacks_a_role=False), phases.failure) == ("failed", "disk full")
    assert state.paused == (start == "paused")


@pytest.mark.parametrize("outcome", ["solved", "finished", "interrupted", "failed"])
def test_only_a_finished_run_is_stored_as_finished_until_it_is_reopened(outcome):
    phases, state = run_in("finishing")
    phases.stop(outcome)
    assert state.finished == (outcome == "finished")
    RunPhases(state).reopen()
    assert not state.finished


@pytest.mark.parametrize(
    ("lacks_a_role", "running"),
    [(False, "running"), (True, "waiting")],
)
def test_a_run_is_reported_by_its_phase_and_at_last_by_its_outcome(lacks_a_role, running):
    reported = [run_in(phase)[0].reported_state(lacks_a_role) for phase in ROUTES]
    assert reported == [running, "paused", "finishing", "stopping", "solved"]


def test_a_member_diverges_and_recovers_until_it_retires_for_good():
    member = Member(number=0, table=0)
    assert member.condition == "healthy"
    member.diverge("NaN")
    assert member.condition == "diverged"
    with pytest.raises(ValueError, match="diverged cannot diverge"):
        member.diverge("again")
    member.recover()
    assert member.condition == "healthy"
    member.diverge("NaN")
    member.retire()
    assert member.condition == "retired"
    member.recover()
    assert member.condition == "retired"
    with pytest.raises(ValueError, match="retired cannot diverge"):
        member.diverge("NaN")


@pytest.mark.parametrize(
    ("condition", "has_learner", "gets_data", "run_is_over", "reported"),
    [
        ("healthy", True, True, False, "training"),
        ("healthy", True, False, False, "without actors"),
        ("healthy", False, True, False, "without learner"),
        ("healthy", False, False, False, "without learner"),
        ("healthy", False, False, True, "training"),
        ("diverged", False, False, True, "diverged"),
        ("retired", False, False, False, "retired"),
    ],
)
def test_a_member_is_reported_by_its_condition_or_by_what_it_lacks(
    condition, has_learner, gets_data, run_is_over, reported
):
    assert member_state(condition, has_learner=has_learner, gets_data=gets_data, run_is_over=run_is_over) == reported
