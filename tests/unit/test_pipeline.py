"""Central inference over a stream, with one half of the copies stepping while the other waits."""

import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import grpc
import gymnasium
import numpy as np
import pytest
from central import served
from harness import wait_for
from offline import toy_config

from actor.collection import pipeline, policy_source
from actor.collection.halves import open_halves
from actor.collection.pipeline import CallSharing, PipelinedCollector
from actor.daemon import Actor
from actor.environments.interface import Launch
from common.data.chunks import TERMINATED, TRUNCATED
from common.errors import InputError, MessageError, RunError
from common.policy.exported import ExportedPolicy, Version
from common.policy.runtime import LearnerAwayError
from common.policy.sessions import ONE_THREAD
from common.policy.transfer import Download
from common.rpc.handlers import RefusalError, answering_errors
from common.v1.learner_pb2 import PullPolicyRequest
from common.v1.learner_pb2_grpc import LearnerStub
from learner.service import LearnerService

ONE_ROW = {"deterministic": np.zeros((1, 1), bool)}


def central_config(toy="Tagged", **overrides):
    return toy_config(toy, **{"actor__inference": "central"} | overrides)


@contextmanager
def pipelined(name="ppo", **overrides):
    """Five copies. The policy counts steps in its state, and hands back its version and what it was given."""

    def run(inputs):
        t = np.float32(inputs["observation"][:, 2:])
        assert (inputs["state"] == t).all()
        assert (inputs["previous_continuous"] == t / 100).all()
        assert (inputs["noise_scale"] == 0.25).all()
        learner.noise |= zip(map(tuple, inputs["observation"].tolist()), inputs["normal"][:, 0], strict=True)
        return {
            "continuous": (t + 1) / 100,
            "pre_squash": inputs["normal"],
            "log_prob": np.full(len(t), learner.version.update, np.float32),
            "value": t[:, 0],
            "next_state": inputs["state"] + 1,
        }

    settings = {"network__memory": "gru", "network__memory_size": 1, "env__kwargs__lengths": [1, 3, 14]}
    config = central_config(algorithm__name=name, **settings | overrides)
    with served(run) as learner, open_halves(config, 5, None, Launch()) as halves:
        learner.noise = {}  # by the tag of the step
        collector = PipelinedCollector(halves, config, 0)
        collector.agents.noise_scale = 0.25
        yield learner, learner.connect(), collector


def play(collector, policy, ticks):
    for _ in range(ticks):
        collector.advance(policy)


def assert_no_step_is_lost_or_mixed_up(messages):
    """Returns the number of steps."""
    seen = {}
    for chunks in messages:
        tags = np.split(chunks.columns["observation"], np.cumsum(chunks.length + 1)[:-1])
        actions = np.split(chunks.columns["continuous"][:, 0], np.cumsum(chunks.length)[:-1])
        for episode, tag, action in zip(chunks.episode.tolist(), tags, actions, strict=True):
            assert tag[0].tolist() == seen.get(episode, [*tag[0, :2], 0])
            assert (np.diff(tag, axis=0) == [0, 0, 1]).all()
            np.testing.assert_allclose(action, tag[1:, 2] / 100, rtol=1e-6)
            seen[episode] = tag[-1].tolist()
    assert len({tag[0] for tag in seen.values()}) == 5
    return sum(tag[2] for tag in seen.values())


def test_each_rollout_has_all_its_steps_from_one_version_whether_or_not_the_halves_share_calls():
    with pipelined() as (learner, policy, collector):
        play(collector, policy, 2)  # these only reset
        rollouts = []
        for update in range(6):
            learner.publish(update)
            play(collector, policy, 8)
            rollouts.append(collector.take_rollout())
            assert collector.oldest_version == Version(1, update)
            assert rollouts[-1].columns["log_prob"].tolist() == [update] * 20
        assert assert_no_step_is_lost_or_mixed_up(rollouts) == 120
        assert len(np.unique([each.columns["pre_squash"] for each in rollouts])) == 120
        assert set(learner.rows) == {2, 3, 5}


def test_the_learner_computes_for_one_half_while_the_other_steps(monkeypatch):
    with pipelined() as (learner, policy, collector):
        play(collector, policy, 4)
        first_half = collector._lanes[0].environment
        step = first_half.step
        is_stepping = threading.Event()
        has_computed = threading.Event()
        run = learner.run

        def waiting_step(actions):
            is_stepping.set()
            assert has_computed.wait(20)
            return step(actions)

        def waiting_run(inputs):
            if len(inputs["state"]) == 2:
                assert is_stepping.wait(20)
                has_computed.set()
            return run(inputs)

        monkeypatch.setattr(first_half, "step", waiting_step)
        learner.run = waiting_run
        assert not collector.advance(policy).problems
        assert has_computed.is_set()


def test_first_priorities_and_correlated_noise_and_a_cut_off_work_on_both_halves():
    settings = {"env__max_steps": 4, "actor__noise_correlation": 0.5}
    with pipelined("apex_sac", **settings) as (learner, policy, collector):
        messages = []
        for _ in range(2):
            play(collector, policy, 2 + 20)
            messages.append(collector.cut_off())
            assert not collector.in_episode
            assert set(messages[-1].ending) == {TERMINATED, TRUNCATED}
            assert np.isfinite(messages[-1].columns["priority"]).all()
        assert assert_no_step_is_lost_or_mixed_up(messages) == 100
        noise = learner.noise
        kept = [noise[copy, episode, t] == noise[copy, episode, t - 1] for copy, episode, t in noise if t]
        assert np.mean(kept) == pytest.approx(0.5, abs=0.2)


@pytest.mark.parametrize("fault", ["refuses for now", "fails", "hangs"])
def test_episodes_go_on_after_a_learner_that_gave_no_answer(fault, monkeypatch):
    with pipelined() as (learner, policy, collector):
        play(collector, policy, 6)
        run = learner.run
        released = threading.Event()

        def faulty(inputs):
            learner.run = run
            if fault == "hangs":
                assert released.wait(20)
                return run(inputs)
            raise RefusalError(grpc.StatusCode.UNAVAILABLE, "away") if fault == "refuses for now" else KeyError

        with monkeypatch.context() as patch:
            if fault == "hangs":
                patch.setattr(policy_source, "_ANSWER_SECONDS", 0.05)
            learner.run = faulty
            with pytest.raises(LearnerAwayError):
                play(collector, policy, 4)
        released.set()

        def played_enough():
            with suppress(LearnerAwayError):
                while collector.chunker.steps < 50:
                    collector.advance(policy)
                return True

        wait_for(played_enough)
        assert assert_no_step_is_lost_or_mixed_up([collector.take_rollout()]) == 50
        assert len(learner.reports) == (fault == "fails")


def test_a_refused_request_ends_the_actor_with_the_cause():
    def refuse(_):
        raise MessageError("wrong columns")

    with served(refuse) as learner:
        with pytest.raises(LearnerAwayError):
            learner.connect().run(ONE_ROW)
        with pytest.raises(RunError, match="wrong columns"):
            wait_for(lambda: not learner.life.running())


def test_a_learner_without_the_stream_is_called_one_request_at_a_time(monkeypatch):
    @answering_errors
    async def unknown(*_):
        raise RefusalError(grpc.StatusCode.UNIMPLEMENTED, "Method not found!")

    monkeypatch.setattr(LearnerService, "StreamActions", unknown)
    with pipelined() as (learner, policy, collector):

        def played_enough():
            with suppress(LearnerAwayError):
                while collector.chunker.steps < 30:
                    collector.advance(policy)
                return True

        wait_for(played_enough)
        assert assert_no_step_is_lost_or_mixed_up([collector.take_rollout()]) == 30
        assert learner.life.running()


def test_the_faster_way_of_calling_is_kept_and_a_change_is_noticed():
    sharing = CallSharing()
    for shared_seconds in (2.0, 0.5, 2.0):
        shared = 0
        for step in range(pipeline._STEPS_BETWEEN_TRIALS):
            shared += sharing.is_shared
            stall = 100 * (step % 5 == 0)
            sharing.note(stall + (shared_seconds if sharing.is_shared else 1.0))
        assert shared == (7 if shared_seconds > 1 else 249)


def counted_vector(num_envs):
    return gymnasium.make_vec("CartPole-v1", num_envs)


def fixed_vector():
    return gymnasium.make_vec("CartPole-v1", 3)


@pytest.mark.parametrize(
    ("toy", "copies", "overrides", "sizes"),
    [
        ("Tagged", 5, {}, [3, 2]),
        ("Tagged", 1, {}, [1]),
        ("Tagged", 5, {"actor__pipeline": "never"}, [5]),
        ("Tagged", 5, {"actor__inference": "local"}, [5]),
        ("Tagged", 2, {"env__subprocess": True}, [2]),
        ("gymnasium:CartPole-v1", 6, {}, [3, 3]),
        ("test_pipeline:counted_vector", 6, {}, [6]),
        ("test_pipeline:counted_vector", 6, {"actor__pipeline": "always"}, [3, 3]),
        ("test_pipeline:fixed_vector", 6, {}, [3]),
    ],
)
def test_copies_are_split_only_where_that_is_safe(toy, copies, overrides, sizes):
    with open_halves(central_config(toy, **overrides), copies, None, Launch()) as halves:
        ticks = [half.reset(0) for half in halves]
    assert [len(tick.deciding.episodes) for tick in ticks] == sizes
    assert len({episode for tick in ticks for episode in tick.deciding.episodes.tolist()}) == sum(sizes)
    notes = [note for tick in ticks for note in tick.notes]
    assert len(notes) == len(set(notes))


@pytest.mark.parametrize(("choice", "copies", "least"), [("never", 8, 37), ("auto", 8, 39), ("auto", 5, 40)])
def test_an_actor_ends_a_rollout_at_the_nearest_tick_of_all_its_copies(choice, copies, least):
    config = central_config(algorithm__name="ppo", algorithm__rollout_steps=40, actor__pipeline=choice)
    evolver = SimpleNamespace(welcome=SimpleNamespace(seed=0))
    full = SimpleNamespace(has_room=lambda: False)  # so a rollout that is over makes the actor wait
    source = SimpleNamespace(version=Version())
    with open_halves(config, copies, None, Launch()) as halves:
        actor = Actor(None, evolver, config, halves, copies, None, ONE_THREAD)
        actor._pace._policy = "playing"
        for steps, policy in ((least - 1, "playing"), (least, None)):
            actor._collector.chunker.steps = steps
            assert actor._pace.next_policy(full, source) == policy


def test_what_exists_only_once_cannot_be_pipelined():
    config = central_config(env__one_instance=True, actor__pipeline="always")
    with pytest.raises(InputError, match="cannot be opened twice"), open_halves(config, 1, None, Launch()):
        pass


def test_a_version_is_serialised_once_and_a_current_one_is_not_held_back(monkeypatch):
    forms = []
    to_message = ExportedPolicy.to_message
    monkeypatch.setattr(ExportedPolicy, "to_message", lambda self, *form: forms.append(form) or to_message(self, *form))
    with served(None) as learner, learner.dial(learner.peer) as channel:
        learner.service.publishes_every_version = True
        monkeypatch.setattr("learner.service._FRESH_SECONDS", 0)
        monkeypatch.setattr(learner.service, "_next_publication", None)  # to wait would be an error

        def pull(digest=""):
            return Download().receive(LearnerStub(channel).StreamPolicy(PullPolicyRequest(graph_digest=digest)))

        first = pull()
        assert (first.graph, pull(), pull(first.graph_digest).graph) == (b"graph", first, b"")
        learner.publish(7)
        assert pull().version.update == 7
    assert forms == [(True, False), (False, False), (True, False)]
