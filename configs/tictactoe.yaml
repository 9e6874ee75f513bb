# Self-play on PettingZoo's tic-tac-toe, which needs the extra `pettingzoo`.
# The masks keep every move legal, so it leaves out PettingZoo's checks, which take most of the game's time.
env: {kind: pettingzoo, id: "pettingzoo.classic.tictactoe_v3:raw_env", copies: 128}
self_play: {enabled: true}
stop: {env_steps: 8e5}
