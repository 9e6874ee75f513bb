# Self-play on Kuhn poker, which needs: pip install open-spiel
env: {kind: pettingzoo, id: "poker:Poker", kwargs: {game: kuhn_poker}}
self_play: {enabled: true}
stop: {env_steps: 3e5}
