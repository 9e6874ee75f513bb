# SAC for Unity's GridWorld example, from its camera. Untuned, and never run on the real scene. Add --unity-path or --editor.
env: {kind: unity, id: GridWorld, graphics: true}
algorithm: {name: sac, gamma: 0.9, learning_rate: 3e-4, batch_size: 64}
replay: {capacity: 1e5, samples_per_insert: 8}
evaluation: {every_steps: 1e4}
stop: {env_steps: 5e5, return: 0.9}
