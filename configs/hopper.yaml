# SAC on Hopper-v5, whose temperature falls slowly so that it does not settle for standing still. Needs covey[mujoco].
env: {id: Hopper-v5}
algorithm:
  name: sac
  n_step: 2
  anneal_updates: 4.4e5
  batch_size: 128
  tau: 0.01
  initial_temperature: 1
  temperature_learning_rate: 3e-4
  target_entropy: -0.5
network: {hidden: [128, 128], layer_norm: false}
replay: {min_size: 1e4, samples_per_insert: 64}
actor: {noise_correlation: 0}
evaluation: {every_steps: 2.5e4, episodes: 5, copies: 5}
stop: {env_steps: 9e5}
