# PQN on any Atari game, which needs the extra `atari`. Set env.id to ALE/NAME-v5, which has sticky actions.
# Only training sees clipped rewards: returns are whole games, unclipped.
# With a GPU, also set network.cnn to nature and network.hidden to [512].
env: {id: ALE/Breakout-v5, vector: always, copies: 64, clip_rewards: 1}
algorithm: {name: pqn, overlap: true, rollout_steps: 2048, minibatch_size: 128, epochs: 2, learning_rate: 2.5e-4}
network: {cnn: light, hidden: [], center_images: true}
schedules:
  actor.noise: {from: 1, to: 0.01, until: 10%}
stop: {env_steps: 1e7}
