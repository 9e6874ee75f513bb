# SAC for Unity's Walker example. Untuned, and never run on the real scene. Add --unity-path or --editor.
env: {kind: unity, id: Walker, copies: 2}
algorithm: {name: sac, gamma: 0.995, n_step: 5, learning_rate: 3e-4, batch_size: 512, tau: 0.005}
network: {hidden: [256, 256, 256]}
replay: {capacity: 2e6, min_size: 2e4, samples_per_insert: 32}
evaluation: {every_steps: 2e5}
stop: {env_steps: 1.5e7}
