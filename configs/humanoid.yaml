# Humanoid-v5, which needs the mujoco extra.
env:
  id: Humanoid-v5
train:
  learning_starts: 10_000
