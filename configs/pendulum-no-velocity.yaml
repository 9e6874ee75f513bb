# Recurrent SAC on a Pendulum whose velocity is hidden, so that it needs memory.
extends: pendulum
env:
  wrappers: [{name: KeepObservations, kwargs: {indices: [0, 1]}}]
algorithm: {learning_rate: 3e-3, batch_size: 32, tau: 0.05}
network: {memory: lstm, memory_size: 32}
replay: {samples_per_insert: 32}
evaluation: {every_steps: 2000}
stop: {env_steps: 2e5, return: -250}
