# The highest return from few steps on hard tasks. Set train.total_steps: step sizes fall over it.
algo:
  hidden: [256, 64]  # many inputs need a wide first layer; two wide ones learnt fish-swim later
  actor_hidden: [128, 128]
  batch_size: 128
  batch_norm: true
  critic_activation: silu
  lr: 2e-3
  actor_lr: 1e-3
  lr_schedule: cosine
  final_lr: 3e-4
  tau: 0.02
  policy_delay: 2
  n_step: 2
  normalize_obs: true
  damp_sparse_obs: true
  normalize_rewards: true
  pessimism: 0.3
  atoms: 64  # these pay most, followed by recent rows and 2-step returns
  value_limit: 22
  initial_alpha: 0.01
  target_entropy_scale: 0.5
  noise_hold: 2  # for fish-swim
replay:
  recent: 0.6
train:
  learning_starts: 2_000
  updates_per_step: 2
