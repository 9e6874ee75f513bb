env:
  kind: gymnasium
  reward_scale: 1.0
  max_steps: null
  step_timeout: 60.0
  id: Pendulum-v1
  kwargs: {}
  copies: 2
  wrappers: []
  reset_options: null
  action_repeat: 1
  subprocess: false
algorithm:
  name: ppo
  gamma: 0.99
  learning_rate: 0.01
  anneal_updates: null
  max_gradient_norm: 0.5
  sequence_length: 32
  rollout_steps: 256
  batch_size: 2
  trace_lambda: 0.95
  entropy_weight: 0.01
  value_weight: 0.5
  normalize_advantages: true
  optimizer: rmsprop
  round_seconds: 1.0
  epochs: 4
  clip: 0.2
network:
  hidden:
  - 8
  layer_norm: true
  normalize: true
  cnn: auto
  memory: none
  memory_size: 64
  file: null
  arguments: {}
rnd:
  learning_rate: null
  candidates: 1
  bonus: 0.0
curiosity:
  learning_rate: null
  model: none
  strength: 0.1
prediction:
  learning_rate: null
  weight: 1.0
  gate: true
  transition: false
  reward: false
  observation: false
  kl_weight: 0.1
  hidden_parts: []
views:
  learning_rate: null
  weight: 1.0
  gate: true
  method: none
  shift: 2
  noise: 0.0
  q_agreement: 0.0
replay:
  capacity: 2000
  min_size: 100
  samples_per_insert: 8.0
  slack: 64.0
  sampler: uniform
  alpha: 0.6
  beta: 0.5
  beta_updates: 100000
  snapshot_seconds: 10.0
  refresh_states: false
  start_from: null
actor:
  count: 1
  pull_seconds: 0.2
  send_steps: 64
  noise: 0.0
  noise_kind: gaussian
  ou_theta: 0.15
  noise_half_life: null
  lowest_noise: null
  noise_correlation: 0.0
  inference: local
learner:
  threads: null
  compile: never
  precision: float32
evaluation:
  every_steps: 1000000
  episodes: 2
  copies: 10
  max_steps: 10000
  confirm_episodes: 100
  confirm_margin: 1.0
  success_return: null
  best_by: return
checkpoint:
  every_seconds: 60.0
  keep: 1
  start_from: null
evolution:
  method: none
  population: 1
  search: {}
  share_replay: false
  max_actors: null
  scores: 2
  generation_seconds: 600.0
  fraction: null
  redraw: 0.25
  max_deviation: 0.05
  retire_after: 8
stop:
  env_steps: 600
  updates: null
  seconds: null
  return: null
seed: 0
