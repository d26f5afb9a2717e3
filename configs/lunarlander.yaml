# LunarLanderContinuous-v3, which needs the box2d extra.
env:
  id: LunarLanderContinuous-v3
  num_envs: 4
algo:
  lr: 1e-3
  tau: 0.02
  initial_alpha: 0.3
  hidden: [128, 128]
  n_step: 5
  normalize_obs: true
train:
  total_steps: 200_000
  learning_starts: 10_000
  updates_per_step: 0.5
eval:
  every: 20_000
