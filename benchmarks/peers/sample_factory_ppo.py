"""Trains Sample Factory's PPO on Gymnasium's vector CartPole, and writes its curve. It opens no port."""

import json
import sys
import tempfile
from contextlib import chdir, contextmanager
from functools import partial

import gymnasium
import numpy as np
import psutil
import torch
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.algo.utils.misc import LEARNER_ENV_STEPS
from sample_factory.algo.utils.rl_utils import prepare_and_normalize_obs
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.model.actor_critic import create_actor_critic
from sample_factory.train import make_runner
from signal_slot.signal_slot import EventLoopObject

from benchmarks.peers.judge import Judge, player, speed_up_torch

speed_up_torch()  # here, so that the workers run it too


class Carts(gymnasium.Env):
    """Sample Factory takes a vector environment as one with many agents. Gymnasium 0.29's resets in the same step."""

    def __init__(self, copies, seed, *_, **__):
        self._vector = CartPoleVectorEnv(copies)
        self._seed = seed
        self.num_agents = copies
        self.observation_space = self._vector.single_observation_space
        self.action_space = self._vector.single_action_space

    def reset(self, *, seed=None, options=None):
        observations, info = self._vector.reset(seed=1000 * self._seed + (seed or 0))  # it gives the copy's number
        return observations.astype(np.float32), info

    def step(self, actions):
        observations, *rest = self._vector.step(actions)
        return observations.astype(np.float32), *rest


class Rounds(AlgoObserver, EventLoopObject):
    """Tells the judge of each round, once its updates are done."""

    def __init__(self, job, runner):
        EventLoopObject.__init__(self, runner.event_loop, "Rounds")
        self._runner = runner
        self._judge = Judge(job, player(job, self._act), self._paused)
        self._model = None
        self._shared_weights = None

    def on_connect_components(self, runner):
        runner.learners[0].model_initialized.connect(self.take_model)
        runner.sampler.initialized.connect(self.start)
        runner.policy_msg_handlers[LEARNER_ENV_STEPS].append(self._after_round)

    def take_model(self, initialization):
        runner = self._runner
        self._shared_weights = initialization[1]
        if runner.cfg.serial_mode:
            self._model = runner.learners[0].learner.actor_critic
        else:
            self._model = create_actor_critic(runner.cfg, runner.env_info.obs_space, runner.env_info.action_space)

    def start(self):
        self._judge.start()

    def _after_round(self, runner, message, policy):
        if (steps := message[LEARNER_ENV_STEPS]) and not runner.stopped:
            returns = runner.policy_avg_stats.get("reward")
            if not self._judge.goes_on_after(steps, float(np.mean(returns[policy])) if returns else None):
                runner._stop_training()

    @contextmanager
    def _paused(self):
        workers = psutil.Process().children(recursive=True)
        for worker in workers:
            worker.suspend()
        was_training = self._model.training
        self._model.eval()  # or its normaliser would learn from the evaluation
        if self._shared_weights:
            self._model.load_state_dict(self._shared_weights)
        try:
            yield
        finally:
            self._model.train(was_training)
            for worker in workers:
                worker.resume()

    @torch.no_grad()
    def _act(self, observations):
        normalized = prepare_and_normalize_obs(self._model, {"obs": torch.from_numpy(observations)})
        return self._model(normalized, torch.zeros(len(observations), 1))["action_logits"].argmax(-1).numpy()


def main(job):
    torch.set_num_threads(job["threads"])
    settings = job["settings"]
    environments = settings["num_workers"] * settings["num_envs_per_worker"]
    register_env("carts", partial(Carts, job["copies"] // environments, job["seed"]))
    with tempfile.TemporaryDirectory() as folder, chdir(folder):  # in a repository it would save `git diff`
        fixed = {"env": "carts", "train_dir": folder, "device": "cpu", "seed": job["seed"], "with_wandb": False}
        network = {"use_rnn": False, "actor_critic_share_weights": False, "nonlinearity": job["activation"]}
        words = [f"--{name}={value}" for name, value in (fixed | network | settings).items()]
        words += ["--encoder_mlp_layers", *map(str, job["hidden"])]
        _, runner = make_runner(parse_full_cfg(parse_sf_args(words)[0], words))
        runner.register_observer(Rounds(job, runner))
        sys.exit(runner.init() or runner.run())


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
