# LunarLanderContinuous-v3, which needs the box2d extra.
env:
  id: LunarLanderContinuous-v3
  num_envs: 4
algo:
  lr: 1e-3
  gamma: 0.995
  tau: 0.02
  hidden: [64, 64]
  n_step: 5
  normalize_obs: true
  initial_alpha: 0.3
  noise_hold: 4  # without it the policy learns to hover, and rarely tries a landing
train:
  total_steps: 140_000
  learning_starts: 10_000
  updates_per_step: 0.5
eval:
  every: 35_000
  episodes: 5
