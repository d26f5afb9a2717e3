# CartPole-v1, with discrete SAC.
env:
  id: CartPole-v1
algo:
  lr: 1e-3
  hidden: [64, 64]
  n_step: 3
  normalize_obs: true
  initial_alpha: 0.2
train:
  total_steps: 40_000
  updates_per_step: 0.5
eval:
  every: 5_000
