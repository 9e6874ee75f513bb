env: {id: "distracted:Distracted-v0"}
algorithm: {name: sac, gamma: 0.7, n_step: 1, learning_rate: 2e-3, batch_size: 64, tau: 0.05, initial_temperature: 0.02}
network: {hidden: [64, 64]}
replay: {capacity: 5e4, samples_per_insert: 16}
evaluation: {every_steps: 500, episodes: 30}
stop: {env_steps: 2e4, return: 0.8}
