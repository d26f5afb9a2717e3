# Pendulum-v1: swings up within a minute.
env:
  id: Pendulum-v1
algo:
  lr: 1e-3
  gamma: 0.98
  hidden: [64, 64]
  batch_size: 256
train:
  total_steps: 20_000
eval:
  every: 5_000
  episodes: 20
