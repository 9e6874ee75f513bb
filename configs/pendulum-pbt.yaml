# Four SAC members on Pendulum-v1, which start from a deliberately wide search space and are improved by pbt.
extends: pendulum
actor: {pull_seconds: 0.2}
evaluation: {every_steps: 1000, episodes: 16, copies: 16}
evolution:
  method: pbt
  population: 4
  scores: 1
  search:
    algorithm.learning_rate: {log_uniform: [1e-5, 3e-2]}
    algorithm.gamma: {uniform: [0.5, 0.999]}
    algorithm.tau: {log_uniform: [1e-3, 0.3]}
    algorithm.n_step: {choice: [1, 2, 3, 5]}
stop: {env_steps: 1.6e5, return: null}
