# D3PG with Ornstein-Uhlenbeck noise on Pendulum-v1.
extends: pendulum
algorithm: {name: ddpg, learning_rate: 3e-3}
actor: {noise_kind: ou, noise: 0.2}
evaluation: {every_steps: 1000}
