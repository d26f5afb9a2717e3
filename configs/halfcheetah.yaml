# HalfCheetah-v5, which needs the mujoco extra.
env:
  id: HalfCheetah-v5
train:
  learning_starts: 10_000
