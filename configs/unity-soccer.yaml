# Self-play for Unity's SoccerTwos or StrikersVsGoalie example. Untuned, and never run on the real scenes.
# Add --unity-path or --editor.
env: {kind: unity, id: Soccer}
algorithm: {name: ppo, central_critic: true, rollout_steps: 20480, minibatch_size: 2048, entropy_weight: 0.005}
network: {hidden: [512, 512]}
self_play: {enabled: true}
stop: {env_steps: 5e7}
