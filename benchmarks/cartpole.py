"""Steps a second of PPO on CartPole, against Stable-Baselines3, RLlib and Sample Factory.

Every side has the preset's network, and makes one pass over each round. The peers' other settings are the fastest
that were found to reach the score. docs/benchmarks.md lists those that were tried.
"""

import argparse
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from benchmarks.harness import ONLY_LOOPBACK, show, show_ratio, why_no_namespace
from benchmarks.jobs import CURVES, Curve, Peer, is_chosen, preset_config, train_covey, train_peer
from common.config import Config
from common.process.resources import allowed_cores

_PRESET = "cartpole-ppo-fast"
_SEEDS = range(5)
_SOLVING_SECONDS = 60
_STEADY_SECONDS = 10
_FLOORS = {"sb3-dummy": 5, "sb3-native": 5, "sb3-wide": 5, "rllib": 1, "sample-factory": 1}


def main(arguments: argparse.Namespace) -> None:
    """Trains each side until it is solved, and then anew for a fixed time, since solving may take only a second."""
    config = preset_config(_PRESET, arguments)
    peers = _available([peer for peer in _peers(config) if is_chosen(peer.name, arguments)])
    seeds = arguments.seeds or _SEEDS
    steady_seconds = 60 * arguments.minutes if arguments.minutes else _STEADY_SECONDS
    cap = min(_SOLVING_SECONDS, 60 * arguments.peer_minutes)
    episodes = config.evaluation.confirm_episodes
    print(f"PPO on {config.env.id}; the curves are in {CURVES}", flush=True)
    solving: dict[str, list[Curve]] = defaultdict(list)
    steady: dict[str, list[Curve]] = defaultdict(list)
    for seed in seeds:  # the sides take turns, since a shared machine's speed drifts
        if is_chosen("covey", arguments):
            until_solved = {"seed": seed, "stop.seconds": _SOLVING_SECONDS}
            solving["covey"].append(train_covey("cartpole", _PRESET, until_solved, arguments))
            timed = {"seed": seed, "stop.seconds": steady_seconds, "stop.return": None, "stop.env_steps": None}
            steady["covey"].append(train_covey("cartpole-steady", _PRESET, timed, arguments, episodes))
        for peer in peers:
            solving[peer.name].append(train_peer("cartpole", peer, config, seed, cap))
            steady[peer.name].append(
                train_peer("cartpole-steady", peer, config, seed, steady_seconds, target=None, final_episodes=episodes)
            )
    target = config.stop.return_ or math.inf
    titles = {"covey": "Covey"} | {peer.name: peer.title for peer in peers}
    print(f"Steps a second while reaching {target:g}")
    _show_rates(solving, titles, lambda curve: math.isfinite(curve.seconds_to_solve))
    print(f"Steps a second over {steady_seconds:g} s, and whether the last policy scores {target:g}")
    _show_rates(steady, titles, lambda curve: curve.final_score >= target)
    print(f"Seconds to {target:g}, from a cold start")
    for name, curves in solving.items():
        show(titles[name], [curve.seconds_to_solve for curve in curves], "s")


def _show_rates(sides: dict[str, list[Curve]], titles: dict[str, str], has_reached: Callable[[Curve], bool]) -> None:
    rates = {}
    for name, curves in sides.items():
        reached = f"{sum(map(has_reached, curves))} of {len(curves)} reached it"
        rates[name] = show(titles[name], [curve.rate for curve in curves], f"/s, {reached}")
        if name != "covey" and "covey" in rates:
            show_ratio("faster", rates["covey"] / rates[name], _FLOORS[name])


def _available(peers: list[Peer]) -> list[Peer]:
    if any(peer.prefix for peer in peers) and (reason := why_no_namespace()):
        print(f"RLlib is skipped: Ray listens on every interface, and no network namespace can be made ({reason})")
        return [peer for peer in peers if not peer.prefix]
    return peers


def _peers(config: Config) -> list[Peer]:
    cores = len(allowed_cores())
    network = {"hidden": config.network.hidden, "activation": config.network.activation}

    def sb3(name: str, title: str, vector: str, copies: int, **ppo: Any) -> Peer:
        settings = {"network": "mlp", "vector": vector, "copies": copies, "threads": cores}
        ppo |= {"n_epochs": 1, "learning_rate": 5e-3}
        return Peer(name, title, "sb3", "sb3_ppo.py", network | settings | {"ppo": ppo})

    rllib_ppo = {
        "train_batch_size_per_learner": 16_384,
        "minibatch_size": 2048,
        "num_epochs": 1,
        "shuffle_batch_per_epoch": False,
        "lr": 5e-3,
        "lambda_": 0.95,
        "clip_param": 0.2,
        "use_kl_loss": False,
        "vf_clip_param": 1e6,
        "vf_loss_coeff": 0.5,
        "grad_clip": 0.5,
    }
    rllib = {"vector": "vector_entry_point", "runners": 0, "copies": 256, "threads": cores, "ppo": rllib_ppo}
    factory_settings = {
        "batched_sampling": True,
        "serial_mode": False,
        "async_rl": True,
        "num_workers": 1,
        "num_envs_per_worker": 2,
        "worker_num_splits": 2,
        "set_workers_cpu_affinity": False,
        "rollout": 16,
        "batch_size": 8192,
        "num_batches_per_epoch": 8,
        "num_epochs": 1,
        "learning_rate": 5e-3,
        "ppo_clip_ratio": 0.2,
        "value_bootstrap": True,
    }
    factory = {"copies": 4096, "threads": 1, "settings": factory_settings}
    return [
        sb3("sb3-dummy", "SB3, 1,024 copies in its DummyVecEnv", "dummy", 1024, n_steps=32, batch_size=4096),
        sb3("sb3-native", "SB3, 1,024 native copies", "cartpole", 1024, n_steps=32, batch_size=4096),
        # This one takes more steps a second, but needs many times more steps.
        sb3("sb3-wide", "SB3, 8,192 native copies", "cartpole", 8192, n_steps=16, batch_size=8192),
        Peer("rllib", "RLlib", "rllib", "rllib_ppo.py", network | rllib, ONLY_LOOPBACK),
        Peer("sample-factory", "Sample Factory", "sample-factory", "sample_factory_ppo.py", network | factory),
    ]
