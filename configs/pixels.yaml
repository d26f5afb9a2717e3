# From an env's pictures alone, on a CPU: small frames, stored once and encoded once.
env:
  pixels: 32
  history: 3
  history_actions: true
  action_repeat: 4  # in a small picture, the motion of fewer frames hardly shows
algo:
  shared_encoder: true
  normalize_images: true
  image_shift: 1
  hidden: [256, 256]
  batch_size: 128
  gamma: 0.98
  n_step: 2
  lr: 7e-4
  lr_schedule: cosine
  final_lr: 2e-4
  tau: 0.05
  policy_delay: 1
  layer_norm: true
  pessimism: 0.5
  initial_alpha: 0.2
  target_entropy_scale: 0.5
replay:
  capacity: 200_000
train:
  total_steps: 25_000
  learning_starts: 1_000
eval:
  every: 5_000
  episodes: 5
