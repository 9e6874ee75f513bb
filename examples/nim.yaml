# Self-play on a small game of your own. A perfect player is in the league, as an opponent and a yardstick.
env: {kind: pettingzoo, id: "nim:Nim"}
self_play:
  anchors: {perfect: "nim.py:perfect"}
stop: {env_steps: 2e5}
