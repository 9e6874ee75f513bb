# SAC with long-lasting noise on MountainCarContinuous-v0, whose only reward is at the goal.
env: {id: MountainCarContinuous-v0}
algorithm: {name: sac, gamma: 0.999, n_step: 10, learning_rate: 2e-3, batch_size: 128, tau: 0.05}
network: {hidden: [64, 64]}
replay: {capacity: 1e5, min_size: 5000, samples_per_insert: 16}
actor: {noise_correlation: 0.95}
stop: {env_steps: 5e4, return: 90}
