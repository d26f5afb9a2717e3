# LunarLanderContinuous-v3, which needs the box2d extra.
env:
  id: LunarLanderContinuous-v3
  num_envs: 4
algo:
  lr: 1e-3
  tau: 0.01
  hidden: [128, 128]
  n_step: 3
train:
  total_steps: 200_000
  learning_starts: 10_000
  updates_per_step: 0.25
eval:
  every: 50_000
