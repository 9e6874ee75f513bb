env: {id: Pendulum-v1}
algorithm: {name: sac, gamma: 0.98, n_step: 3, learning_rate: 3e-3, batch_size: 128, tau: 0.02}
network: {hidden: [64, 64]}
replay: {capacity: 1e5, min_size: 500, samples_per_insert: 64}
actor: {pull_seconds: 0.1}
evaluation: {every_steps: 500, confirm_margin: 3}
stop: {env_steps: 5e4, return: -200}
