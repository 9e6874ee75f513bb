extends: pendulum
network:
  file: residual_network.py
  arguments: {width: 64, blocks: 1}
