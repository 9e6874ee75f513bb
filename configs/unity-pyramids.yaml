# SAC with an RND bonus for Unity's Pyramids example. Untuned, and never run on the real scene. Add --unity-path or --editor.
env: {kind: unity, id: Pyramids}
algorithm: {name: sac, gamma: 0.995, n_step: 10, learning_rate: 3e-4, initial_temperature: 0.01, lowest_temperature: 5e-4}
network: {hidden: [512, 512]}
rnd: {bonus: 0.002}
replay: {capacity: 2e6, min_size: 2e4, samples_per_insert: 16}
evaluation: {every_steps: 2e5}
stop: {env_steps: 1e7, return: 1.7}
