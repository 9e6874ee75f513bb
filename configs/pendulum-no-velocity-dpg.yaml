# Recurrent DPG on a Pendulum whose velocity is hidden.
extends: pendulum-no-velocity
algorithm: {name: ddpg}
replay: {sampler: proportional}
