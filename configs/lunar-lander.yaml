# SAC on LunarLander-v3. With a longer horizon or less entropy, it often settles for hovering. Needs covey[box2d].
extends: lunar-lander-continuous
env: {id: LunarLander-v3}
algorithm: {gamma: 0.99, discrete_entropy: 0.5, anneal_updates: 1e5}
evaluation: {every_steps: 2e4}
stop: {env_steps: 4e5, return: null}
