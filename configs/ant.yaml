# Ant-v5, which needs the mujoco extra.
env:
  id: Ant-v5
train:
  learning_starts: 10_000
