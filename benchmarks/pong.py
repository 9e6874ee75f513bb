"""Pong's steps a second, and its score after equal time, against Stable-Baselines3's PPO."""

import argparse

from benchmarks.harness import show, show_ratio
from benchmarks.jobs import CURVES, Curve, Peer, is_chosen, preset_config, train_covey, train_peer
from common.process.resources import allowed_cores

_PRESET = "pong"
_MINUTES = 40


def main(arguments: argparse.Namespace) -> None:
    """Trains each side in turn on all the cores, and then scores its last policy on whole games, unclipped."""
    config = preset_config(_PRESET, arguments)
    minutes = arguments.minutes or _MINUTES
    games = arguments.pong_games
    peer = _sb3()
    print(f"{config.env.id} for {minutes:g} minutes; the curves are in {CURVES}", flush=True)
    ours: list[Curve] = []
    theirs: list[Curve] = []
    for seed in arguments.seeds or [0]:
        if is_chosen("covey", arguments):
            timed = {"seed": seed, "stop.seconds": 60 * minutes, "stop.return": None, "stop.env_steps": None}
            ours.append(train_covey("pong", _PRESET, timed, arguments, games))
        if is_chosen(peer.name, arguments):
            theirs.append(train_peer("pong", peer, config, seed, 60 * minutes, target=None, final_episodes=games))
    sides = [(title, curves) for title, curves in (("Covey", ours), (peer.title, theirs)) if curves]
    print("Steps a second")
    rates = [show(title, [curve.rate for curve in curves], "/s") for title, curves in sides]
    if ours and theirs:
        show_ratio("faster", rates[0] / rates[1], 2)
    print(f"The mean score of {games} whole games")
    scores = [show(title, [curve.final_score for curve in curves], "") for title, curves in sides]
    if ours and theirs:
        verb = "meets" if scores[0] > scores[1] else "MISSES"
        print(f"  {'higher by':<44}{scores[0] - scores[1]:>12.1f}  ({verb} the floor of a better score)")


def _sb3() -> Peer:
    """These are the settings of `atari` in rl-baselines3-zoo's ppo.yml."""
    ppo = {
        "n_steps": 128,
        "batch_size": 256,
        "n_epochs": 4,
        "learning_rate": 2.5e-4,
        "clip_range": 0.1,
        "ent_coef": 0.01,
    }
    settings = {
        "network": "nature",
        "vector": "atari",
        "copies": 8,
        "threads": len(allowed_cores()),
        "most_steps": 10_000_000,
        "annealed": ["learning_rate", "clip_range"],
        "ppo": ppo,
    }
    return Peer("sb3", "SB3 at its zoo's settings", "sb3", "sb3_ppo.py", settings)
