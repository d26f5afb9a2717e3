# CartPole-v1, with discrete SAC.
env:
  id: CartPole-v1
algo:
  lr: 1e-3
  tau: 0.05
  hidden: [64, 64]
  normalize_obs: true
train:
  total_steps: 30_000
  updates_per_step: 0.5
eval:
  every: 5_000
