# Ape-X SAC with six actors on LunarLanderContinuous-v3. Needs covey[box2d].
extends: lunar-lander-continuous
env: {copies: 2}
algorithm: {name: apex_sac}
replay: {sampler: rank, alpha: 0.5}
actor: {count: 6, noise: 0.5, lowest_noise: 0.02}
