"""An evolver's run, with made-up processes and a made-up clock."""

import asyncio
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

from offline import SMALL, Offline

from common.policy.exported import Version
from common.rpc.channels import PROTOCOL
from common.v1 import evolver_pb2 as pb
from common.v1.data_pb2 import PolicyVersion
from evolver.run import Run
from evolver.storage.planning import plan_run
from evolver.transfers import apply_exploit_steps


@cache
def checkpoint():
    return Offline("Reach").member.checkpoint()


class Stage:
    def __init__(self, overrides, source=None, **counts):
        self.plan = plan_run(source or "toys:Reach-v0", overrides if source else SMALL | overrides, Path("run"))
        self.plan.write()
        self.now, self.beating, self.steps = 0.0, set(), Counter()
        self.gauges = {}
        self.run = Run(self.plan.directory, self.plan.config, self.now)
        for role in ("replay", "learner", "actor"):
            for _ in range(counts.get(f"{role}s", 1)):
                self.join(role)
        self.wait()

    def resume(self, overrides=None):
        self.run.database.save(self.run.state)
        self.run.database.close()
        self.plan = plan_run(None, overrides or {}, Path("run"), resume=True)
        self.plan.write()
        self.run = Run(self.plan.directory, self.plan.config, self.now)
        self.wait()

    def events(self):
        return "\n".join(event.text for event in self.run.database.recent_events(100))

    def join(self, role, revision=2, declare=True, fingerprint=None):
        name = f"{role}-{self.run.state.registered.get(role, 0)}"
        request = pb.RegisterRequest(
            protocol=PROTOCOL, role=f"ROLE_{role.upper()}", incarnation=name, address=f"{name}:1", shard=name
        )
        request.config_revision = revision
        self.run.register(request, self.now)
        if role == "actor" and declare:
            self.run.declare_spec(name, checkpoint().description.spec, fingerprint)
        self.beating.add(name)

    def wait(self, seconds=1):
        for _ in range(seconds):
            self.now += 1
            for name in self.beating:
                self.say(name, inserted=self.steps, gauges=self.gauges.get(name))
            self.run.tick(self.now)
            asyncio.run(apply_exploit_steps(self.run))

    def say(self, name, **fields):
        self.run.hear(pb.Heartbeat(incarnation=name, **fields), self.now)

    def orders(self, name):
        return self.run.order_writer().for_process(self.run.state.processes[name])

    def live(self, role):
        return sorted(name for name in self.beating if name.startswith(role))

    def train(self):
        """Each table gains 100 steps, and each learner uploads what it is then asked for."""
        self.steps.update(dict.fromkeys(range(4), 100))
        for name in self.live("learner"):
            self.say(name, version=PolicyVersion(epoch=self.orders(name).learner.epoch, update=self.steps[0]))
        self.wait()
        for work in (self.orders(name).learner for name in self.live("learner")):
            if work.checkpoint_request:
                self.upload(work)
        self.wait()

    def upload(self, work):
        saved = replace(
            checkpoint(), description=checkpoint().description.model_copy(update={"config": self.plan.config})
        )
        (upload := self.plan.directory.checkpoints / "upload").write_bytes(saved.to_bytes())
        member = self.run.population.current_member(work.member, Version(work.epoch))
        self.run.population.keep_checkpoint(upload, member, Version(work.epoch), work.checkpoint_request)
        self.run.saves.note_saved(work.member, Version(work.epoch, member.updates))

    def score(self, returns, by=None, **result):
        """`returns` is by member."""
        for name in by or self.live("actor"):
            job = self.orders(name).actor.evaluation
            if job.id and (member := self.run.checkpoints.saved[job.checkpoint].member) in returns:
                episodes = pb.Episodes(returns=[returns[member]] * job.episodes, lengths=[1] * job.episodes)
                self.say(name, evaluation=pb.EvaluationResult(job=job.id, episodes=episodes, **result))
        self.wait()

    def teams(self):
        return Counter(self.run.state.processes[name].member for name in self.live("actor"))

    def lineage(self):
        return [(each.member, each.cause, each.parents) for each in self.run.database.lineage(0, 100)]
