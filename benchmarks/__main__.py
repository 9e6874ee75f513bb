"""Runs the benchmarks: `make bench`, or `make bench ONLY="learner actor"` for some of them."""

import argparse
import os
import platform
from collections.abc import Callable
from pathlib import Path

from benchmarks import (
    actor_speed,
    capacity,
    cartpole,
    central_inference,
    crowding,
    defaults,
    demonstrations,
    equal_time,
    evolution,
    games,
    growth,
    learner_speed,
    loading,
    lock_step,
    minatar,
    pixels,
    pong,
    replay_speed,
    scaling,
    stepping,
    watched,
    whole_job,
)
from common.process.resources import allowed_cores

QUICK: dict[str, Callable[[argparse.Namespace], None]] = {
    "pendulum": whole_job.pendulum,
    "learner": learner_speed.main,
    "replay": replay_speed.main,
    "actor": actor_speed.main,
    "growth": growth.main,
    "crowding": crowding.main,
}
SLOW = {
    "gpu": learner_speed.on_gpu,
    "defaults": defaults.main,
    "evolution": evolution.main,
    "demonstrations": demonstrations.main,
    "loading": loading.main,
    "lander": whole_job.lander,
    "cheetah": equal_time.main,
    "soak": growth.soak,
    "deterministic": lock_step.main,
    "watched": watched.main,
    "cartpole": cartpole.main,
    "breakout": minatar.breakout,
    "minatar": minatar.games,
    "pong": pong.main,
    "games": games.main,
    "pixels": pixels.main,
    "scaling": scaling.main,
    "capacity": capacity.main,
    "central": central_inference.main,
    "stepping": stepping.main,
    "updates": learner_speed.updates,
}
SIDES = (
    "covey",
    "sb3",
    "sb3-dummy",
    "sb3-native",
    "sb3-wide",
    "sb3-purejaxrl",
    "sb3-gymnax",
    "rllib",
    "sample-factory",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", help=f"Default: {' '.join(QUICK)}. Only when named: {' '.join(SLOW)}.")
parser.add_argument("--peer-minutes", type=float, default=40, help="The cap on each of a peer's whole jobs.")
parser.add_argument("--peer-ratio", type=float, default=1000, help="The same cap, as a multiple of Covey's median.")
parser.add_argument("--soak-minutes", type=float, default=30)
parser.add_argument("--watched-seconds", type=float, default=20, help="The training time of each run of `watched`.")
parser.add_argument("--watched-pairs", type=int, default=6, help="Its pairs of runs for each algorithm.")
jobs = parser.add_argument_group("cartpole, breakout, minatar, pong, games, defaults, evolution and demonstrations")
jobs.add_argument(
    "--seeds", type=int, nargs="+", help="Default: 5 for cartpole, 1 for minatar, pong and defaults, or 3."
)
jobs.add_argument("--sides", nargs="+", choices=SIDES, help="Run only these. `sb3` stands for each of its forms.")
jobs.add_argument("--minutes", type=float, help="Each run's training time, or in breakout the cap on Covey's.")
jobs.add_argument("--games", nargs="+", choices=minatar.PUBLISHED, default=list(minatar.PUBLISHED), help="For minatar.")
jobs.add_argument("--tasks", nargs="+", choices=games.TASKS, default=list(games.TASKS), help="For games.")
jobs.add_argument("--suite-tasks", nargs="+", help="For defaults and evolution: tasks of `covey suite`.")
jobs.add_argument(
    "--parts", nargs="+", choices=demonstrations.PARTS, default=list(demonstrations.PARTS), help="For demonstrations."
)
jobs.add_argument("--pong-games", type=int, default=20, help="The whole games that score each last policy.")
jobs.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="Changes a key of Covey's preset.")
jobs.add_argument("--keep-cache", action="store_true", help="Let Covey use the updates that it has compiled before.")
arguments = parser.parse_args()
if unknown := set(arguments.names) - {*QUICK, *SLOW}:
    parser.error(f"no benchmark is named {unknown.pop()}")

os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])  # where actors find benchmarks.shapes
print(f"{platform.machine()}, {len(allowed_cores())} cores, Python {platform.python_version()}")
for name in arguments.names or QUICK:
    (QUICK | SLOW)[name](arguments)
