# Hindsight replay on a task that random play never solves.
env: {id: "bit_flipping:BitFlipping", kwargs: {bits: 15}}
replay: {hindsight: true}
evaluation: {episodes: 50, best_by: success}
stop: {env_steps: 1e5}
