# Self-play on PettingZoo's tic-tac-toe, which needs the extra `pettingzoo`.
env: {kind: pettingzoo, id: classic/tictactoe-v3}
self_play: {enabled: true}
stop: {env_steps: 5e5}
