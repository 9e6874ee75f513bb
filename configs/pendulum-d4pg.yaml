# D4PG on Pendulum-v1.
extends: pendulum
algorithm: {name: d4pg, learning_rate: 3e-3}
evaluation: {every_steps: 1000}
