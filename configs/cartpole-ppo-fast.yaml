# PPO on CartPole-v1, for steps a second: thousands of native copies, which play on while the learner trains.
env: {id: CartPole-v1, copies: 4096}
algorithm:
  name: ppo
  overlap: true
  epochs: 1
  sequence_length: 16
  rollout_steps: 65536
  minibatch_size: 8192
  learning_rate: 3e-3
network: {hidden: [64, 64], layer_norm: false}
evaluation: {copies: 100}
stop: {env_steps: 2e7, return: 475}
