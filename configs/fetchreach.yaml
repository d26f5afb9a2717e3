# FetchReach-v4 with hindsight, which needs the robotics extra and mujoco==3.3.7.
env:
  id: gymnasium_robotics:FetchReach-v4
algo:
  lr: 1e-3
  gamma: 0.95
  hidden: [64, 64]
  normalize_obs: true
  initial_alpha: 0.1
replay:
  hindsight: 0.8
train:
  total_steps: 10_000
eval:
  every: 5_000
  episodes: 20
