# Recurrent DPG on dm_control's walker-run. Needs covey[dm-control].
env: {id: dm_control/walker-run-v0, normalize_rewards: false}
algorithm: {name: ddpg, learning_rate: 2e-3, anneal_updates: 1.22e5, batch_size: 64, sequence_length: 4, burn_in: 1, tau: 0.04}
network: {hidden: [128, 128], memory: gru, memory_size: 32}
replay: {min_size: 1e4, samples_per_insert: 64}
evaluation: {every_steps: 5e4, episodes: 3, copies: 3}
stop: {env_steps: 5e5}
