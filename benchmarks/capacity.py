"""What each message costs its daemon, how many actors one daemon can serve, and a check with 1,000 of them."""

import argparse
import asyncio
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from functools import partial

import psutil

from actor.environments import open_environment
from benchmarks.crowding import checking_health
from benchmarks.harness import Cluster, cluster, show
from benchmarks.simulated_actors import MESSAGE_STEPS, SimulatedActor, insert_request
from common.config.loading import load_config
from common.rpc.open_files import raise_open_file_limit

_ENVIRONMENT = "benchmarks.shapes:Shapes-v0"
_CROWDS = (100, 1000)
_JOINS_A_SECOND = 200
_JOINS_AT_ONCE = 100  # this one process must also keep up the heartbeats of those that have joined
_CALLS = 2000  # of each kind, for its cost
_CALLS_A_SECOND = 500
_BEATING_SECONDS = 5
_TRAINING_SECONDS = 15
_OVERRIDES = {
    "evaluation.episodes": 0,
    "learner.compile": "never",
    # The learner is idle until the costs are measured. It then holds the actors back, so that most of them wait.
    "replay.min_size": (len(_CROWDS) * _CALLS + 100) * MESSAGE_STEPS,
    "replay.samples_per_insert": 1,
}


def main(_: argparse.Namespace) -> None:
    """Measures the daemons' processor time for each message under 100 and 1,000 actors, and then trains with 1,000."""
    raise_open_file_limit()
    with cluster(_ENVIRONMENT, _OVERRIDES) as running:
        running.start("replay")
        running.start("learner")
        running.until(lambda status: len(status["processes"]) == 2)
        asyncio.run(_Crowd(running).measure())


class _Crowd:
    """Simulated actors, all in this process, around one evolver, one replay server and one learner."""

    def __init__(self, running: Cluster) -> None:
        self._running = running
        self._daemons = {
            child.name.partition("-")[0]: psutil.Process(child.process.pid) for child in running.launcher.children
        }
        self._config = load_config(_ENVIRONMENT, _OVERRIDES)
        with closing(open_environment(self._config.env, copies=1)) as environment:
            self._spec = environment.spec
        self._template = insert_request(self._config, self._spec)
        self._actors: list[SimulatedActor] = []

    async def measure(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                self._actors.append(SimulatedActor(self._running.address, self._spec, tasks))
                await self._actors[0].join()  # the learner then builds its networks, which is no actor's cost
                for count in _CROWDS:
                    await self._measure_costs(count, tasks)
                await self._train()
                for actor in self._actors:
                    actor.halt()
        finally:
            await asyncio.gather(*(actor.close() for actor in self._actors))

    async def _measure_costs(self, count: int, tasks: asyncio.TaskGroup) -> None:
        print(f"Processor time with {count:,} simulated actors: SAC, 2x128, {MESSAGE_STEPS} steps of 17 + 6 floats")
        new = [SimulatedActor(self._running.address, self._spec, tasks) for _ in range(count - len(self._actors))]
        self._actors += new
        _, joining = await self._cost(_at_rate([actor.join for actor in new], _JOINS_A_SECOND, _JOINS_AT_ONCE))
        seconds, beating = await self._cost(asyncio.sleep(_BEATING_SECONDS))
        standing = {role: spent / seconds for role, spent in beating.items()}
        callers = self._actors * (_CALLS // count)
        inserts = [partial(actor.insert, self._template) for actor in callers]
        insert_seconds, inserting = await self._cost(_at_rate(inserts, _CALLS_A_SECOND, count))
        pull_seconds, pulling = await self._cost(_at_rate([actor.pull for actor in callers], _CALLS_A_SECOND))
        insert = (inserting["replay"] - standing["replay"] * insert_seconds) / _CALLS
        pull = (pulling["learner"] - standing["learner"] * pull_seconds) / _CALLS

        show("evolver: a join, with the beats meanwhile", [1e6 * joining["evolver"] / len(new)], "us")
        show("evolver: an actor's second, with its beat", [1e6 * standing["evolver"] / count], "us")
        for role in ("replay", "learner"):
            show(f"{role}: an idle connection's second", [1e6 * standing[role] / count], "us")
        show("replay: an insert", [1e6 * insert], "us")
        show("learner: a pull", [1e6 * pull], "us")
        if count == _CROWDS[-1]:
            print("Actors that would fill one core")
            show("of the evolver", [count / standing["evolver"]], "")
            show("of replay, at an insert a second each", [1 / (insert + standing["replay"] / count)], "")
            show("of the learner, at a pull a second each", [1 / (pull + standing["learner"] / count)], "")

    async def _train(self) -> None:
        actors = self._actors
        print(f"Training with {len(actors):,} simulated actors, which each offer an insert a second")
        for actor in actors:
            actor.act(self._template, self._config.actor.pull_seconds)
        await asyncio.sleep(2)
        before = [Counter(actor.done) for actor in actors]
        earlier = await asyncio.to_thread(self._running.client.status)
        with checking_health(self._running.address) as waits:
            seconds, spent = await self._cost(asyncio.sleep(_TRAINING_SECONDS))
            status = await asyncio.to_thread(self._running.client.status)
        for name in ("env_steps", "updates"):
            show(name.replace("env_", ""), [(status["run"][name] - earlier["run"][name]) / seconds], "/s")
        for kind in ("insert", "pull", "heartbeat"):
            show(
                f"an actor's {kind}s",
                [each.done[kind] - old[kind] for each, old in zip(actors, before, strict=True)],
                "",
            )
        for role, cost in spent.items():
            show(f"{role}'s use of a core", [100 * cost / seconds], "%")
        show("the evolver's health check", waits, "ms")
        alive = sum(each["alive"] and each["role"] == "actor" for each in status["processes"])
        warnings = [event["text"] for event in status["events"] if event["level"] == "warning"]
        print(f"  {alive:,} actors hold their lease; warnings: {'; '.join(dict.fromkeys(warnings)) or 'none'}")

    async def _cost(self, work: Awaitable[None]) -> tuple[float, dict[str, float]]:
        """Returns how long `work` took, and the processor time that each daemon used meanwhile."""

        def spent() -> dict[str, float]:
            return {role: sum(daemon.cpu_times()[:2]) for role, daemon in self._daemons.items()}

        started = time.monotonic()
        before = spent()
        await work
        return time.monotonic() - started, {role: after - before[role] for role, after in spent().items()}


async def _at_rate(calls: Sequence[Callable[[], Awaitable[None]]], rate: float, wave: int | None = None) -> None:
    """Makes the calls at random moments, about `rate` a second. Each `wave` of them ends before the next begins."""

    async def call_within(call: Callable[[], Awaitable[None]], seconds: float) -> None:
        await asyncio.sleep(random.random() * seconds)
        await call()

    wave = wave or len(calls)
    for start in range(0, len(calls), wave):
        await asyncio.gather(*(call_within(call, wave / rate) for call in calls[start : start + wave]))
