# PointMaze_UMaze-v3 with hindsight, which needs the robotics extra.
env:
  id: gymnasium_robotics:PointMaze_UMaze-v3
algo:
  lr: 1e-3
  gamma: 0.99
  tau: 0.01
  hidden: [64, 64]
  n_step: 3
  normalize_obs: true
  initial_alpha: 0.1
  noise_hold: 4
replay:
  hindsight: 0.8
train:
  total_steps: 40_000
  learning_starts: 5_000
  updates_per_step: 0.5
eval:
  every: 20_000
  episodes: 20
