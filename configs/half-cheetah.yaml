# The defaults on HalfCheetah-v5. Needs covey[mujoco].
env: {id: HalfCheetah-v5}
stop: {env_steps: 1e6}
