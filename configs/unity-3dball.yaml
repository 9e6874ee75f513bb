# SAC for Unity's 3DBall example. Untuned, and never run on the real scene. Add --unity-path or --editor.
env: {kind: unity, id: 3DBall}
algorithm: {name: sac, learning_rate: 1e-3, batch_size: 128}
network: {hidden: [64, 64]}
replay: {capacity: 2e5, samples_per_insert: 16}
evaluation: {every_steps: 2e4, confirm_episodes: 24}
stop: {env_steps: 5e5, return: 99}
