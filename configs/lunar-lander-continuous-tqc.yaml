# TQC on LunarLanderContinuous-v3. Needs covey[box2d].
extends: lunar-lander-continuous
algorithm: {name: tqc}
