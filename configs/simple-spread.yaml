# MAPPO on simple_spread, in which three agents share one policy. It needs the extra `pettingzoo`.
effort: legacy
env: {kind: pettingzoo, id: mpe/simple_spread-v4}
algorithm:
  name: ppo
  central_critic: true
  gamma: 0.9
  trace_lambda: 0.8
  entropy_weight: 0.07
  learning_rate: 2e-3
  epochs: 3
  sequence_length: 25
  rollout_steps: 2400
  minibatch_size: 400
network: {hidden: [64, 64]}
schedules:
  learning_rate: {to: 0}
evaluation: {episodes: 100, every_steps: 1e5}  # returns vary much with the start
stop: {env_steps: 2.5e6}
