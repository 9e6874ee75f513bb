env:
  kind: gymnasium
  reward_scale: 1.0
  clip_rewards: null
  normalize_rewards: false
  max_steps: null
  step_timeout: 60.0
  id: toys:Masked-v0
  import_path: []
  version: null
  kwargs: {}
  wrappers: []
  reset_options: null
  observations: {}
  mask: auto
  copies: 8
  action_repeat: 1
  vector: auto
  autoreset: auto
  subprocess: false
  processes: auto
  keep_normalizers: false
  metrics: {}
  one_instance: false
  real_time: false
algorithm:
  name: bc
  file: null
  gamma: 0.99
  horizon_growth: null
  learning_rate: 0.001
  anneal_updates: null
  anneal_share: 0.5
  max_gradient_norm: null
  optimizer: adam
  weight_decay: null
  batch_size: 16
  sequence_length: 2
  burn_in: 2
  min_std: 0.2
effort: balanced
network:
  hidden:
  - 8
  - 8
  activation: relu
  layer_norm: true
  leaky_critics: false
  normalize: true
  damp_sparse_inputs: true
  center_images: false
  cnn: auto
  memory: gru
  memory_size: 4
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
demonstrations:
  path:
  - /tmp/project/shown
  offline: true
  share: 0.5
  cloning_weight: 0.0
  cloning_until: never
  held_out: 0.1
  keep_best: false
  unity_actions: auto
gail:
  learning_rate: null
  strength: 0.0
  reward_weight: 0.0
  use_actions: true
  input_noise: 0.2
replay:
  capacity: null
  min_size: 1000
  samples_per_insert: 64.0
  slack: 64.0
  sampler: uniform
  recency: 0.0
  alpha: 0.6
  beta: 0.5
  beta_updates: 100000
  snapshot_seconds: 10.0
  compress: auto
  refresh_states: false
  start_from: null
  hindsight: false
  hindsight_goals: 4
actor:
  count: 1
  pull_seconds: 0.2
  pull_precision: auto
  send_steps: 64
  noise: 0.0
  noise_kind: gaussian
  ou_theta: 0.15
  noise_half_life: null
  lowest_noise: null
  noise_correlation: 0.75
  inference: local
  pipeline: auto
  threads: 1
  device: cpu
learner:
  threads: null
  compile: never
  precision: float32
evaluation:
  every_steps: 5000
  time_share: 0.1
  episodes: 2
  copies: 10
  env: {}
  lesson: last
  max_steps: 10000
  final_seconds: null
  confirm_episodes: 100
  confirm_margin: 1.0
  success_return: null
  sample: null
  best_by: return
  best_is: highest
  video: false
policies: {}
self_play:
  enabled: false
  teams: {}
  latest_share: 0.5
  snapshot_share: 0.02
  keep: 32
  anchors: {}
  exploiters: 0
curriculum: []
schedules: {}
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
  env_steps: null
  updates: 100
  seconds: null
  return: null
  rating: null
tracking:
  mlflow: false
  wandb: false
seed: 0
deterministic: false

# These values were not chosen: they follow from other keys, such as algorithm.name. A resume keeps them.
# A new run from this file derives each again, unless you have edited it above.
derived:
  env.normalize_rewards: false
  env.copies: 8
  algorithm.gamma: 0.99
  algorithm.horizon_growth: null
  algorithm.learning_rate: 0.001
  algorithm.anneal_updates: null
  algorithm.anneal_share: 0.5
  algorithm.max_gradient_norm: null
  algorithm.optimizer: adam
  algorithm.weight_decay: null
  algorithm.batch_size: 16
  algorithm.burn_in: 2
  algorithm.min_std: 0.2
  network.layer_norm: true
  network.leaky_critics: false
  network.damp_sparse_inputs: true
  demonstrations.offline: true
  demonstrations.cloning_weight: 0.0
  demonstrations.cloning_until: never
  demonstrations.held_out: 0.1
  demonstrations.keep_best: false
  replay.min_size: 1000
  replay.samples_per_insert: 64.0
  replay.sampler: uniform
  replay.recency: 0.0
  replay.snapshot_seconds: 10.0
  actor.count: 1
  actor.noise: 0.0
  actor.noise_correlation: 0.75
  evaluation.every_steps: 5000
  evaluation.copies: 10
  checkpoint.every_seconds: 60.0
  evolution.population: 1
  evolution.search: {}
  evolution.share_replay: false
  evolution.scores: 2
  stop.env_steps: null
