# D4PG on dm_control's walker-run. Needs covey[dm-control].
env: {id: dm_control/walker-run-v0}
algorithm: {name: d4pg, n_step: 3, learning_rate: 1.5e-3, anneal_updates: 1.2e5, batch_size: 128, tau: 0.02, v_min: 0, v_max: 100}
network: {hidden: [128, 128]}
replay: {min_size: 1e4, samples_per_insert: 64}
evaluation: {every_steps: 4e4, episodes: 3, copies: 3}
stop: {env_steps: 2e5}
