"""With `env.real_time`, an actor waits and changes its policy only between episodes."""

import pytest
from offline import Offline

from actor.collection.collector import Collector
from actor.collection.pace import RealTime, Rollouts, Stream
from common.policy.exported import Version
from common.policy.runtime import OnnxRuntime


class BlockedWriter:
    """Replay takes nothing."""

    discards = 0

    def __init__(self, backlog):
        self.sent, self.backlog = [], backlog

    def send(self, _, chunks):
        self.sent += [chunks] if chunks else []

    def has_room(self):
        return len(self.sent) < 2

    def waits_for_link(self):
        return False

    def is_idle(self):
        return not self.sent

    def is_far_behind(self):
        return len(self.sent) >= self.backlog


class EverNewer:
    version = Version()

    def __init__(self, policy):
        self.policy = policy

    def current(self):
        return OnnxRuntime(self.policy)


def play_until_stalled(name, most, backlog=100):
    offline = Offline("quirks:Side", algorithm__name=name, env__real_time=True)
    collector, writer = Collector(offline.environment, offline.config, 0), BlockedWriter(backlog)
    usual = (
        Stream(collector, writer.send, 2, most) if name == "sac" else Rollouts(collector, writer.send, 4, True, most)
    )
    pace = RealTime(usual, collector, lambda: writer.send(writer, collector.cut_off()))
    source, policies = EverNewer(offline.member.policy()), []
    while policy := pace.next_policy(writer, source):
        policies.append(policy)
        collector.advance(policy)
    assert not collector.in_episode
    return len(policies), len(set(policies)), [outcome.length for _, outcome in collector.take_outcomes()]


@pytest.mark.parametrize("name", ["sac", "ppo"])
def test_an_episode_runs_to_its_end_with_one_policy_though_replay_is_blocked(name):
    assert play_until_stalled(name, most=100) == (11, 1, [10])


@pytest.mark.parametrize("name", ["sac", "ppo"])
def test_steps_that_wait_are_bounded_by_truncating_the_episode(name):
    ticks, _, lengths = play_until_stalled(name, most=2, backlog=3)
    assert (ticks < 10, lengths) == (True, [])
