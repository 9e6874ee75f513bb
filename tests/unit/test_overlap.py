"""Rounds that are collected while the learner trains. Actors' paces and the table meet in a random order."""

import random
from types import SimpleNamespace

import pytest
from offline import toy_config
from test_pieces import rollouts
from test_queue import Bench, Counting

from actor.collection.collector import Collector
from actor.collection.pace import Rollouts
from actor.environments import open_environment
from common.errors import InputError
from common.policy.exported import Version
from replay.base_table import Origin

STEPS = 8


class Actor:
    """It is its own writer and source of policies. It marks each step with the version that took it."""

    discards = 0

    def __init__(self, name, bench):
        self.name, self.table = name, bench.table
        self.collector = Collector(open_environment(bench.config.env, 2), bench.config, 0)
        self.pace = Rollouts(self.collector, self.send, STEPS, True, STEPS, bench.config.needs.overlaps)
        self.version, self.learner_version = Version(1, 0), Version()
        self.unsent, self.stored, self.sequence, self.ticks = [], 0, 0, 0
        self.table.connected[name] += 1

    def send(self, _, chunks):
        self.unsent.append((chunks, Origin(0, *self.collector.oldest_version)))

    def has_room(self):
        return len(self.unsent) + self.stored < 2

    def is_idle(self):
        return not self.unsent and not self.stored

    def current(self):
        update = self.version.update

        def run(inputs):
            outputs = Counting().run(inputs)
            return outputs | {"log_prob": outputs["log_prob"] * 0 + update}

        return SimpleNamespace(version=self.version, warm_up=False, run=run)

    def play(self):
        if policy := self.pace.next_policy(self, self):
            self.collector.advance(policy)
            self.ticks += 1

    def transmit(self):
        if self.stored and self.table.may_acknowledge(self.name):
            self.stored, self.learner_version = 0, Version(*self.table.reader[1:])
        elif self.unsent and not self.stored:
            self.sequence, self.stored = self.sequence + 1, 1
            self.table.insert(self.name, self.sequence, *self.unsent.pop(0))


def simulate(overlap, seed, training_turns):
    """Returns each round's lags and steps, the ticks that were played during training, and the table's counters."""
    rng, bench = random.Random(seed), Bench("a2c", algorithm__overlap=overlap, algorithm__round_seconds=10**6)
    actors, update, rounds, ticks_meanwhile = [Actor(name, bench) for name in "abc"], 0, [], 0

    def one_turn():
        actor = rng.choice(actors)
        rng.choice([actor.play, actor.transmit, lambda: setattr(actor, "version", Version(1, update))])()

    while update < 12:
        for _ in range(10_000):
            if bench.ask(update):
                break
            one_turn()
        assert bench.ask(update), "the round never ended"
        windows = bench.read()
        versions = windows["log_prob"][:, 1:][windows["valid"][:, 1:]]
        rounds.append((set((update - versions).tolist()), len(versions)))
        ticks_meanwhile -= sum(actor.ticks for actor in actors)
        for _ in range(training_turns):
            one_turn()
        ticks_meanwhile += sum(actor.ticks for actor in actors)
        update += 1
    return rounds, ticks_meanwhile, bench.table.counters


@pytest.mark.parametrize("training_turns", [0, 30, 300])
@pytest.mark.parametrize("seed", range(3))
def test_each_round_has_one_rollout_from_each_actor_at_most_one_version_old(seed, training_turns):
    rounds, ticks_meanwhile, counters = simulate(True, seed, training_turns)
    assert all(lags <= {0, 1} and steps == 3 * STEPS for lags, steps in rounds)
    assert (counters["stale_steps"], counters["missed_rounds"]) == (0, 0)
    if training_turns == 300:
        assert ticks_meanwhile >= 11 * 3 * STEPS // 2


def test_without_overlap_actors_wait_and_nothing_is_old():
    rounds, ticks_meanwhile, _ = simulate(False, 0, 300)
    assert (rounds, ticks_meanwhile) == ([({0}, 3 * STEPS)] * 12, 0)


def test_what_is_two_versions_old_or_of_an_earlier_term_is_discarded_and_counted():
    bench = Bench("a2c", algorithm__overlap=True)
    for update in (0, 7, 14):
        bench.ask(update)
    old, recent = bench.deliver("a", update=0), bench.deliver("a", update=7)
    assert (bench.table.counters["stale_steps"], bench.ask(14)) == (old, True)
    bench.table.hear_reader(Origin(0, 2, 14))
    assert (bench.table.counters["stale_steps"], bench.table.size) == (old + recent, 0)


def test_an_actor_that_joins_during_an_update_plays_no_rollout_in_vain():
    bench = Bench("a2c", algorithm__overlap=True)
    bench.ask(0)
    bench.deliver("early")
    bench.read()
    late = bench.deliver("late")
    assert not bench.table.may_acknowledge("late")  # another by this version would be two old when its round came
    bench.ask(1)
    assert bench.table.may_acknowledge("late")
    assert (bench.read()["valid"][:, 1:].sum(), bench.table.counters["stale_steps"]) == (late, 0)


def test_an_actor_whose_rollout_is_too_old_for_the_next_round_need_not_wait_for_it():
    bench = Bench("a2c", algorithm__overlap=True)
    bench.ask(0)
    bench.ask(1)
    bench.deliver("quick")
    bench.read()
    steps = bench.deliver("slow")
    assert (bench.table.may_acknowledge("slow"), bench.table.counters["stale_steps"]) == (True, steps)


def test_a_new_members_actor_is_not_told_to_wait_for_the_version_of_the_tables_last_member():
    bench = Bench("a2c", algorithm__overlap=True)
    bench.ask(900)
    bench.table.insert("a", 1, next(rollouts(bench)), Origin(1, 1, 0))
    assert not bench.table.may_acknowledge("a")  # the acknowledgement would carry the reader's version
    bench.table.hear_reader(Origin(1, 1, 0))
    assert bench.table.may_acknowledge("a")


def test_an_actor_plays_a_version_again_if_its_rollout_was_given_up():
    actor = Actor("a", Bench("a2c"))
    for _ in range(20):
        actor.play()
    actor.unsent.clear()
    assert actor.pace.next_policy(actor, actor) is None
    actor.discards += 1
    assert actor.pace.next_policy(actor, actor)


def test_a_deterministic_run_cannot_overlap():
    with pytest.raises(InputError, match=r"cannot be used with algorithm\.overlap"):
        toy_config("Reach", algorithm__name="ppo", algorithm__overlap=True, deterministic=True)
