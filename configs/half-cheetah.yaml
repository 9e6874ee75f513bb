# SAC on HalfCheetah-v5. Needs covey[mujoco].
env: {id: HalfCheetah-v5}
algorithm: {name: sac, n_step: 1, anneal_updates: 3.7e5, batch_size: 128, tau: 0.02}
network: {hidden: [128, 128], layer_norm: false, normalize: false}
replay: {min_size: 1e4, samples_per_insert: 48}
actor: {noise_correlation: 0}
evaluation: {every_steps: 5e4, episodes: 4, copies: 4}
stop: {env_steps: 1e6}
