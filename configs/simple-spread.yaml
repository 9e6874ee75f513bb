# MAPPO on simple_spread, in which three agents share one policy. It needs the extra `pettingzoo`.
env: {kind: pettingzoo, id: mpe/simple_spread-v4}
algorithm: {name: ppo, central_critic: true}
stop: {env_steps: 1e6}
