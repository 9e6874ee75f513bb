"""Sweeps an environment that this script defines, plots one of its metrics, and exports the winner."""

from typing import Any

import gymnasium
import matplotlib.pyplot as plt

import covey


class Heater(gymnasium.Env[Any, Any]):
    """Make up for the heat that a room loses, which changes at each step."""

    observation_space = action_space = gymnasium.spaces.Box(0, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Draws the next loss of heat."""
        super().reset(seed=seed)
        self.loss = self.np_random.random(1, "float32")
        return self.loss, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Costs the difference between the heating and the loss. Surplus heat is waste."""
        excess = float(action[0] - self.loss[0])
        return self.reset()[0], -abs(excess), False, False, {"waste": max(excess, 0)}


env = {"id": Heater, "max_steps": 10, "metrics": {"waste": "sum"}}
config = {"env": env, "evaluation": {"every_steps": 400}, "stop": {"env_steps": 4000}}
space = {"algorithm.learning_rate": {"log_uniform": [1e-5, 1e-2]}, "network.hidden": [[32], [64, 64]]}
result = covey.sweep(config, space, "runs/heater", trials=6, pruner="median")

waste = covey.open_run(result.best_run).metrics().query("name == 'eval/env/waste'")
waste.plot(x="env_steps", y="value", ylabel="heat wasted in an episode", legend=False)
plt.savefig("waste.png")
covey.export(result.best_run, "policy.onnx")
