"""What to set in place of a Stable-Baselines3 or CleanRL hyperparameter that has no exact twin.

A name that has an exact twin is an alias on that key instead.
"""

ADVICE = {
    "n_steps num_steps": (
        "for ppo, pqn, a2c or impala, set algorithm.rollout_steps to this times env.num_envs, as it counts all copies"
    ),
    "num_minibatches": "set algorithm.minibatch_size to the steps in a round divided by this",
    "train_freq train_frequency update_frequency gradient_steps": (
        "set replay.samples_per_insert to batch_size * gradient_steps / (train_freq * n_envs), with your old n_envs "
        "or else 1; for a gradient_steps of -1, set it to batch_size"
    ),
    "target_update_interval target_network_frequency": (
        "if tau is under 1, leave this out and keep algorithm.tau; for DQN's full copy, set algorithm.target_every "
        "to this / train_freq, since it counts updates"
    ),
    "policy_frequency": "set algorithm.policy_delay; the policy then takes one step in that many updates",
    "autotune": "the temperature is tuned unless you set algorithm.temperature",
    "anneal_lr lr_linear_decay": "add `schedules: {learning_rate: {to: 0}}`",
    "learning_rate_schedule lr_schedule": "add `schedules: {learning_rate: {to: 0}}`, or leave it out for a constant",
    "exploration_fraction exploration_initial_eps exploration_final_eps start_e end_e eps_start eps_finish eps_decay": (
        "add `schedules: {actor.noise: {from: 1.0, to: 0.05, until: 10%}}`, with your own epsilons and fraction"
    ),
    "epsilon": "set actor.noise, or to have it fall, add `schedules: {actor.noise: {from: 1.0, to: 0.05, until: 10%}}`",
    "norm_type": "set network.layer_norm",
    "double_q": "leave it out, since dqn always uses double Q-learning",
    "exploration_noise action_noise noise_std": "set actor.noise to the std, for actions scaled to [-1, 1]",
    "noise_type": "set actor.noise_kind to gaussian or ou",
    "policy_noise noise_clip target_policy_noise target_noise_clip": (
        "TD3 is an algorithm.file, examples/td3.py, whose keys for target smoothing are target_noise and "
        "target_noise_clip"
    ),
    "use_sde sde_sample_freq use_sde_at_warmup": (
        "leave it out, as there is no gSDE; an off-policy algorithm gets lasting noise from actor.noise_correlation"
    ),
    "clip_range_vf clip_vloss": "the value loss is not clipped; to clip it, override `value_loss` in an algorithm.file",
    "policy_kwargs": "set network.hidden and network.activation, or give a network.file",
    "policy": "the encoder follows from the observation; set network.cnn or network.memory, or give a network.file",
    "features_extractor_class features_extractor_kwargs": "define make_encoder in a network.file",
    "share_features_extractor": "leave it out, since the policy and the critics always share the encoder",
    "normalize_images": "leave it out, since images are always scaled",
    "lstm_hidden_size n_lstm_layers": "set network.memory to lstm, which has one layer of network.memory_size",
    "log_std_init ortho_init": "define make_policy in a network.file to choose the initial weights",
    "optimizer_class optimizer_kwargs use_rms_prop rms_prop_eps": (
        "set algorithm.optimizer to adam, adamw or rmsprop; only an algorithm.file can change its epsilon"
    ),
    "norm_obs normalize_observations": "set network.normalize, which is on by default",
    "normalize": "leave it out, since network.normalize and env.normalize_rewards are on by default",
    "frame_stack": "add {name: FrameStackObservation, kwargs: {stack_size: N}} to env.wrappers",
    "env_wrapper": "list the wrappers in env.wrappers",
    "env_kwargs": "set env.kwargs",
    "eval_freq": "set evaluation.every_steps, which counts the steps of all copies",
    "replay_buffer_class replay_buffer_kwargs": "set replay.sampler for prioritised replay",
    "optimize_memory_usage": "leave it out, since replay always stores each observation once",
    "device cuda": "give --device on the command line",
    "tensorboard_log track wandb_project_name wandb_entity": (
        "every run writes TensorBoard files into its directory; for Weights & Biases or MLflow, set tracking"
    ),
    "capture_video": "record a trained policy with `covey eval RUN --video FILE`",
    "torch_deterministic": "set `deterministic: true`, outside any section",
    "callback callbacks": "give `callbacks` to `covey.train` in Python",
    "verbose stats_window_size exp_name save_model upload_model hf_entity": (
        "leave it out, as Covey has no use for it"
    ),
}

FOREIGN_NAMES = {name: advice for names, advice in ADVICE.items() for name in names.split()}

FOREIGN_VALUES = {
    ("name", "td3"): "TD3 is an example of your own algorithm: set algorithm.file to a copy of examples/td3.py",
    ("name", "c51"): "set algorithm.name to dqn, and algorithm.critic to categorical",
    **dict.fromkeys(
        [("name", "qrdqn"), ("name", "qr_dqn")], "set algorithm.name to dqn, and algorithm.critic to quantile"
    ),
    ("name", "dueling_dqn"): "set algorithm.name to dqn, and algorithm.dueling to true",
    ("name", "rainbow"): (
        "for all of Rainbow but its noisy layers, set algorithm to {name: dqn, dueling: true, critic: categorical} "
        "and replay.sampler to proportional"
    ),
    **dict.fromkeys(
        [("critic", "dueling"), ("critic", "duelling")], "set algorithm.dueling to true, which goes with any critic"
    ),
    ("target_entropy", "auto"): "leave it out, since the default of -1 for each dimension is the same",
}
"""By a key's name within its section, and its value."""
