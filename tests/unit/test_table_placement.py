"""Tables go only to replay servers that have room for them."""

from evolver.cluster.placement import place_actors, place_tables
from evolver.storage.state import Member, Process, RunState


def join(state, name, role="replay", **fields):
    fields = {"revision": 3, "shard": name if role == "replay" else ""} | fields
    state.processes[name] = Process(incarnation=name, role=role, id=name, seed=0, host="", pid=0, machine="", **fields)
    return state.processes[name]


def room(tables):
    return {"table_room": tables, "table_bytes": 3 << 30}


def population(size, **rooms):
    state = RunState(spec_json="{}")
    for number in range(size):
        state.members.append(Member(number=number, table=number, learner=f"learner-{number}"))
        join(state, f"learner-{number}", "learner")
        join(state, f"actor-{number}", "actor", declared=True)
    for name, tables in rooms.items():
        join(state, name, gauges=room(tables))
    return state


def place(state, **options):
    warnings = place_tables(state, len(state.members), **options)
    place_actors(state, None, [member.number for member in state.training_members()])
    return warnings


def written_to(state):
    return {actor.member: actor.writes_to for actor in state.live("actor")}


def test_a_silent_servers_table_waits_with_a_warning_if_no_other_has_room():
    state = population(2, a=1, b=1, tiny=0)
    assert place(state) == []
    state.processes["a"].alive = False
    (warning,) = place(state)
    assert "table 0 needs 3.0 GiB" in warning
    assert "until a is back" in warning
    assert state.shards == {"a": [0], "b": [1], "tiny": []}
    state.processes["a"].alive = True
    assert place(state) == []
    assert state.shards == {"a": [0], "b": [1], "tiny": []}


def test_a_table_moves_where_it_fits_and_its_actor_returns_to_its_own_server():
    state = population(2, a=2, b=2)
    place(state)
    state.processes["a"].alive = False
    assert place(state) == []
    assert written_to(state) == {0: "b", 1: "b"}
    state.processes["a"].alive = True
    place(state)
    assert state.shards == {"a": [0], "b": [1, 0]}  # the steps of the outage stay
    assert written_to(state) == {0: "a", 1: "b"}


def test_a_queue_returns_to_its_own_server():
    state = population(2, a=2, b=2)
    for is_alive in (True, False, True):
        state.processes["b"].alive = is_alive
        place(state, sharded=False)
    assert state.shards == {"a": [0], "b": [1]}


def test_no_table_is_placed_until_each_server_has_told_its_room_but_an_older_one_never_does():
    state = population(2, a=2)
    late = join(state, "b")
    assert (place(state), state.shards) == ([], {"a": [], "b": []})
    late.revision = 0
    place(state)
    assert state.shards == {"a": [0], "b": [1]}


def test_a_first_table_goes_to_a_server_with_room_or_else_to_one_that_will_refuse_it():
    for rooms, expected in (({"a": 0, "b": 1}, {"a": [], "b": [0]}), ({"a": 0, "b": 0}, {"a": [0], "b": []})):
        state = population(1, **rooms)
        assert (place(state), state.shards) == ([], expected)


def test_a_table_is_taken_back_from_a_server_that_turns_out_to_lack_the_room():
    state = population(2, a=2)
    place(state)
    state.processes["a"].gauges = room(1)
    assert len(place(state)) == 1
    join(state, "b", gauges=room(1))
    assert (place(state), state.shards) == ([], {"a": [0], "b": [1]})
