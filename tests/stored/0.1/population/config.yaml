env:
  kind: gymnasium
  reward_scale: 1.0
  max_steps: null
  step_timeout: 60.0
  id: toys:Reach-v0
  kwargs: {}
  copies: 2
  wrappers: []
  reset_options: null
  action_repeat: 1
  subprocess: false
algorithm:
  name: sac
  gamma: 0.99
  learning_rate: 0.01
  anneal_updates: null
  max_gradient_norm: null
  n_step: 3
  batch_size: 16
  sequence_length: 1
  burn_in: 0
  tau: 0.01
  target_every: null
  critics: 2
  target_critics: 2
  clip_q: null
  policy_learning_rate: null
  critic_learning_rate: null
  temperature_learning_rate: 0.005
  initial_temperature: 0.1
  target_entropy: -1.0
  discrete_entropy: 0.4
  lowest_temperature: 0.005
  correction: none
  trace_lambda: 1.0
  rho_bar: 1.0
  c_bar: 1.0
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
  capacity: 300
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
  noise_correlation: 0.75
  inference: local
learner:
  threads: null
  compile: never
  precision: float32
evaluation:
  every_steps: 150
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
  method: cem
  population: 3
  search:
    algorithm.gamma:
      choice: null
      uniform: null
      log_uniform: null
      normal:
        mean: 0.9
        deviation: 0.05
        low: 0.5
        high: 0.99
    algorithm.n_step:
      choice:
      - 1.0
      - 2.0
      uniform: null
      log_uniform: null
      normal: null
  share_replay: false
  max_actors: null
  scores: 1
  generation_seconds: 600.0
  fraction: null
  redraw: 0.25
  max_deviation: 0.05
  retire_after: 8
stop:
  env_steps: 1500
  updates: null
  seconds: null
  return: null
seed: 0
