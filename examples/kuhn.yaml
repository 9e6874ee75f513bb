# Self-play on Kuhn poker, which needs: pip install open-spiel
env: {kind: pettingzoo, id: "poker:Poker", kwargs: {game: kuhn_poker}, copies: 128}
# The equilibrium is a fine balance, which large steps circle round. So the steps are smaller than by default.
algorithm: {epochs: 1, learning_rate: 5e-4, sequence_length: 2, rollout_steps: 1024, minibatch_size: 1024}
schedules:
  entropy_weight: {from: 0.3, to: 0.15}
  learning_rate: {to: 0}
self_play: {enabled: true}
stop: {env_steps: 6e5}
