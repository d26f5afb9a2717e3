# dm_control's cartpole swing-up, which needs the dm-control extra.
env:
  id: shimmy:dm_control/cartpole-swingup-v0
algo:
  lr: 1e-3
  tau: 0.01
  hidden: [64, 64]
  n_step: 3
  normalize_obs: true
train:
  total_steps: 100_000
  learning_starts: 5_000
  updates_per_step: 0.5
eval:
  every: 25_000
  episodes: 3
