# A2C on CartPole-v1.
env: {id: CartPole-v1, copies: 16}
algorithm: {name: a2c, learning_rate: 2e-3}
network: {hidden: [64, 64]}
stop: {env_steps: 5e5, return: 475}
