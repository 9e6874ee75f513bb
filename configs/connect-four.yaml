# Self-play on PettingZoo's Connect Four, which needs the extra `pettingzoo`.
env: {kind: pettingzoo, id: classic/connect_four-v3}
self_play: {enabled: true}
stop: {env_steps: 2e6}
