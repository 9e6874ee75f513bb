"""MinAtar: the time to a score in Breakout against Stable-Baselines3, and four games against published scores."""

import argparse
import math
import statistics
from typing import Any

from benchmarks.harness import show, show_ratio
from benchmarks.jobs import CURVES, Peer, is_chosen, preset_config, train_covey, train_peer
from common.process.resources import allowed_cores

PUBLISHED = {"Asterix": 15, "Breakout": 28, "Freeway": 58, "SpaceInvaders": 131}
"""PPO's returns in gymnax's README."""
_EPISODE_STEPS = {"Asterix": 1000, "Breakout": 1000, "Freeway": 2500, "SpaceInvaders": 1000}
"""gymnax ends its games at these lengths, which bounds the published scores. MinAtar limits only Freeway."""

_PRESET = "minatar"
_TARGET = 20
_FRAMES = 10_000_000
_MINUTES = 30
_FINAL_EPISODES = 100
_PEER_EVALUATES_EVERY = 25_000  # steps; its evaluations cost it nothing


def breakout(arguments: argparse.Namespace) -> None:
    """Compares the time to a confirmed evaluation mean of 20 with that of Stable-Baselines3's PPO."""
    task = {"env.id": _id_of("Breakout", arguments), "stop.return": _TARGET}
    config = preset_config(_PRESET, arguments, task)
    seeds = arguments.seeds or range(3)
    print(f"Seconds to {_TARGET} on {config.env.id}, from a cold start; the curves are in {CURVES}", flush=True)
    ours = math.inf
    if is_chosen("covey", arguments):
        limits = task | _limits(arguments)
        curves = [train_covey("breakout", _PRESET, limits | {"seed": seed}, arguments) for seed in seeds]
        ours = show("Covey", [curve.seconds_to_solve for curve in curves], "s")
    cap = min(60 * arguments.peer_minutes, arguments.peer_ratio * ours)
    medians = []
    for peer in _peers():
        if is_chosen(peer.name, arguments):
            curves = [train_peer("breakout", peer, config, seed, cap) for seed in seeds]
            capped = sum(math.isinf(curve.seconds_to_solve) for curve in curves)
            times = [min(curve.seconds_to_solve, curve.points[-1].seconds) for curve in curves]
            medians.append((show(peer.title, times, f"s, {capped} stopped unsolved"), capped))
    if medians and is_chosen("covey", arguments):
        theirs, capped = min(medians)
        show_ratio(f"sooner, at least ({capped} capped)" if capped else "sooner", theirs / ours, 3)


def games(arguments: argparse.Namespace) -> None:
    """Trains one preset on each game, and compares the score of its last policy with PPO's published one."""
    minutes = arguments.minutes or _MINUTES
    print(f"MinAtar after {_FRAMES:,} frames or {minutes:g} minutes; the curves are in {CURVES}", flush=True)
    met = 0
    for game in arguments.games:
        task = {"env.id": _id_of(game, arguments), "stop.return": None, **_limits(arguments)}
        task["evaluation.max_steps"] = _EPISODE_STEPS[game]
        curves = [
            train_covey(f"minatar-{game}", _PRESET, task | {"seed": seed}, arguments, _FINAL_EPISODES)
            for seed in arguments.seeds or [0]
        ]
        scores = [curve.final_score for curve in curves]
        show(f"{game}, the mean of {_FINAL_EPISODES} episodes", scores, "")
        show_ratio(f"of the published {PUBLISHED[game]}", statistics.median(scores) / PUBLISHED[game], 1)
        if statistics.median(scores) >= PUBLISHED[game]:
            met += 1
    print(f"  {met} of {len(arguments.games)} games meet their published score; the floor is 3 of {len(PUBLISHED)}")


def _id_of(game: str, arguments: argparse.Namespace) -> str:
    """Keeps the preset's version, which chooses the set of actions."""
    version = preset_config(_PRESET, arguments).env.id.rpartition("-")[2]
    return f"MinAtar/{game}-{version}"


def _limits(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"stop.env_steps": _FRAMES, "stop.seconds": 60 * (arguments.minutes or _MINUTES)}


def _peers() -> list[Peer]:
    """The two published recipes for PPO on MinAtar differ only in their learning rate and discount."""
    shared = {
        "network": "minatar",
        "vector": "dummy",
        "copies": 64,
        "threads": len(allowed_cores()),
        "most_steps": _FRAMES,
        "every_steps": _PEER_EVALUATES_EVERY,
    }
    ppo = {"n_steps": 128, "batch_size": 1024, "n_epochs": 4, "ent_coef": 0.01}
    purejaxrl = {"ppo": ppo | {"learning_rate": 5e-3, "gamma": 0.99}, "annealed": ["learning_rate"]}
    gymnax = {"ppo": ppo | {"learning_rate": 5e-4, "gamma": 0.999}}
    return [
        Peer("sb3-purejaxrl", "SB3 at PureJaxRL's settings", "sb3", "sb3_ppo.py", shared | purejaxrl),
        Peer("sb3-gymnax", "SB3 at gymnax's settings", "sb3", "sb3_ppo.py", shared | gymnax),
    ]
