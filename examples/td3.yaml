# TD3 from td3.py on Pendulum-v1. For MuJoCo, add: --set env.id=InvertedPendulum-v5 --set stop.return=1000
env: {id: Pendulum-v1}
algorithm:
  file: td3.py
  gamma: 0.98
  learning_rate: 2e-3
  batch_size: 128
  tau: 0.03
  policy_delay: 2
  target_noise: 0.2
network: {hidden: [64, 64]}
replay: {capacity: 2e5, samples_per_insert: 64}
evaluation: {every_steps: 2000}
stop: {env_steps: 2e5, return: -200}
