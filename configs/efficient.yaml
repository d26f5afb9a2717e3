# Few env steps, for slow simulators and real robots: smooth critics that learn fast.
algo:
  hidden: [128, 128]
  batch_size: 256
  critic_activation: silu
  lr: 3e-3
  tau: 0.02
  policy_delay: 2
  normalize_obs: true
  damp_sparse_obs: true
  normalize_rewards: true
  pessimism: 0.1
  atoms: 48  # bounds Q, which with so little pessimism overshoots on tasks that terminate
  value_limit: 20
  initial_alpha: 0.02
  target_entropy_scale: 0.5
