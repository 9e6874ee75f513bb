# PQN on CartPole-v1.
env: {id: CartPole-v1, copies: 16}
algorithm: {name: pqn, trace_lambda: 0.9}
network: {hidden: [64, 64]}
stop: {env_steps: 3e5, return: 475}
