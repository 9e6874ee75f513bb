# PQN on MinAtar's Breakout, which needs the extra `minatar`.
# For another game, set env.id to MinAtar/Asterix-v1, MinAtar/Freeway-v1, MinAtar/Seaquest-v1 or MinAtar/SpaceInvaders-v1.
# With a GPU, set learner.compile to auto.
env: {id: MinAtar/Breakout-v1, copies: 128}
algorithm:
  name: pqn
  overlap: true
  dueling: true
  epochs: 1
  sequence_length: 16
  rollout_steps: 2048
  minibatch_size: 128
  learning_rate: 1e-3
network: {cnn: minatar, hidden: []}
learner: {compile: never}  # on two cores, the build halves the speed for a minute and then gains little
schedules:
  actor.noise: {from: 1, to: 0.03, until: 100000}
  learning_rate: {to: 0}
stop: {env_steps: 1e7}
