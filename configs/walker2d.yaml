# Walker2d-v5, which needs the mujoco extra.
env:
  id: Walker2d-v5
train:
  learning_starts: 10_000
