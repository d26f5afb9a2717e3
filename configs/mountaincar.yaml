# MountainCarContinuous-v0, where only noise that is held for a while finds the flag.
env:
  id: MountainCarContinuous-v0
algo:
  lr: 1e-3
  gamma: 0.999
  tau: 0.01
  hidden: [64, 64]
  n_step: 3
  normalize_obs: true
  initial_alpha: 0.1
  noise_hold: 25
train:
  total_steps: 50_000
  learning_starts: 10_000
  updates_per_step: 0.5
