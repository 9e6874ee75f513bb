# PQN on Pong, sized for two cores. It needs the extra `atari`. Returns are whole games, with unclipped rewards.
# Without sticky actions, this is the task of PongNoFrameskip-v4.
extends: atari
env: {id: ALE/Pong-v5, copies: 32, kwargs: {repeat_action_probability: 0.0}}
algorithm: {rollout_steps: 1024, minibatch_size: 64, epochs: 1, learning_rate: 5e-4, trace_lambda: 0.8, dueling: true}
schedules:
  actor.noise: {from: 1, to: 0.01, until: 200000}
  learning_rate: {to: 5e-5}
stop: {env_steps: 3e6}
