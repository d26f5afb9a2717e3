# From an env's pictures alone, on a CPU: small frames, stored once and encoded once.
env:
  pixels: 32
  history: 3
  action_repeat: 2
algo:
  shared_encoder: true
  hidden: [256, 256]
  batch_size: 128
  image_shift: 2
  n_step: 3
  lr: 1e-3
  tau: 0.01
  policy_delay: 2
  layer_norm: true
  pessimism: 0.5
  initial_alpha: 0.05
replay:
  capacity: 200_000
train:
  total_steps: 50_000
  learning_starts: 1_000
eval:
  every: 10_000
  episodes: 5
