# D4PG on LunarLanderContinuous-v3. Needs covey[box2d].
extends: lunar-lander-continuous
algorithm: {name: d4pg, learning_rate: 2e-3}
