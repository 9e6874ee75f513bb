# The defaults on Hopper-v5. Needs covey[mujoco].
env: {id: Hopper-v5}
stop: {env_steps: 9e5}
