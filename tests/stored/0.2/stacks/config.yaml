env:
  kind: gymnasium
  reward_scale: 1.0
  clip_rewards: null
  normalize_rewards: true
  max_steps: null
  step_timeout: 60.0
  id: toys:Pointer
  import_path: []
  version: null
  kwargs:
    shape:
    - 16
    - 16
    - 3
    length: 20
  wrappers:
  - name: GrayscaleObservation
    kwargs: {}
  - name: FrameStackObservation
    kwargs:
      stack_size: 2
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
  name: ddpg
  file: null
  gamma: 0.99
  horizon_growth: null
  learning_rate: 0.001
  anneal_updates: null
  anneal_share: 0.0
  max_gradient_norm: null
  optimizer: adam
  weight_decay: null
  n_step: 3
  batch_size: 16
  sequence_length: 1
  burn_in: 0
  tau: 0.01
  target_every: null
  critic: scalar
  critics: 1
  target_critics: 1
  critic_loss: mse
  huber_delta: 1.0
  clip_q: null
  atoms: 51
  v_min: null
  v_max: null
  quantiles: 25
  dropped_quantiles: 2
  policy_learning_rate: null
  critic_learning_rate: null
  policy_delay: null
  rescale_values: false
effort: balanced
network:
  hidden:
  - 8
  - 8
  activation: relu
  layer_norm: true
  leaky_critics: false
  normalize: true
  damp_sparse_inputs: false
  center_images: false
  cnn: auto
  memory: none
  memory_size: 64
  file: /tmp/project/net.py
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
  path: []
  offline: false
  share: 0.5
  cloning_weight: null
  cloning_until: null
  held_out: null
  keep_best: null
  unity_actions: auto
gail:
  learning_rate: null
  strength: 0.0
  reward_weight: 0.0
  use_actions: true
  input_noise: 0.2
replay:
  capacity: 2000
  min_size: 100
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
  noise: 0.3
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
  env_steps: 400
  updates: null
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
  env.normalize_rewards: true
  env.copies: 8
  algorithm.gamma: 0.99
  algorithm.horizon_growth: null
  algorithm.learning_rate: 0.001
  algorithm.anneal_updates: null
  algorithm.anneal_share: 0.0
  algorithm.max_gradient_norm: null
  algorithm.optimizer: adam
  algorithm.weight_decay: null
  algorithm.n_step: 3
  algorithm.sequence_length: 1
  algorithm.burn_in: 0
  algorithm.tau: 0.01
  algorithm.target_every: null
  algorithm.critic: scalar
  algorithm.critics: 1
  algorithm.target_critics: 1
  algorithm.critic_loss: mse
  algorithm.huber_delta: 1.0
  algorithm.clip_q: null
  algorithm.atoms: 51
  algorithm.v_min: null
  algorithm.v_max: null
  algorithm.quantiles: 25
  algorithm.dropped_quantiles: 2
  algorithm.policy_learning_rate: null
  algorithm.critic_learning_rate: null
  algorithm.policy_delay: null
  algorithm.rescale_values: false
  network.layer_norm: true
  network.leaky_critics: false
  network.damp_sparse_inputs: false
  demonstrations.offline: false
  demonstrations.cloning_weight: null
  demonstrations.cloning_until: null
  demonstrations.held_out: null
  demonstrations.keep_best: null
  replay.samples_per_insert: 64.0
  replay.sampler: uniform
  replay.recency: 0.0
  replay.snapshot_seconds: 10.0
  actor.count: 1
  actor.noise: 0.3
  actor.noise_correlation: 0.75
  evaluation.every_steps: 5000
  evaluation.copies: 10
  checkpoint.every_seconds: 60.0
  evolution.population: 1
  evolution.search: {}
  evolution.share_replay: false
  evolution.scores: 2
