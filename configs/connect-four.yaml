# Self-play on PettingZoo's Connect Four, which needs the extra `pettingzoo`.
# The masks keep every move legal, so it leaves out PettingZoo's checks, which take half of the game's time.
env: {kind: pettingzoo, id: "pettingzoo.classic.connect_four_v3:raw_env", copies: 128}
algorithm: {name: ppo, gamma: 0.92, trace_lambda: 0.85, sequence_length: 4, minibatch_size: 288}
network: {cnn: board, hidden: []}
schedules:
  entropy_weight: {from: 0.2, to: 0.05}
self_play: {enabled: true}
stop: {env_steps: 2.4e6}
