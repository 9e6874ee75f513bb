# PPO on CartPole-v1, for steps a second: a thousand native copies, which play on while the learner trains.
env: {id: CartPole-v1, copies: 1024}
algorithm:
  name: ppo
  overlap: true
  epochs: 1
  sequence_length: 16
  rollout_steps: 32768
  minibatch_size: 2048
  learning_rate: 3e-3
network: {hidden: [64, 64], layer_norm: false}
stop: {env_steps: 2e7, return: 475}
