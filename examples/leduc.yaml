# Self-play on Leduc poker, which needs: pip install open-spiel
env: {kind: pettingzoo, id: "poker:Poker", kwargs: {game: leduc_poker}, copies: 128}
self_play: {enabled: true}
stop: {env_steps: 6e5}
