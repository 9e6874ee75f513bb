# The cartpole-ppo preset, with the algorithm in ppo_penalty.py.
extends: cartpole-ppo
algorithm: {file: ppo_penalty.py, kl_weight: 1}
