# Sparse tasks with a few demonstrations. Name them with demos.path.
# Half of each batch, normalised critics and no entropy in targets are RLPD's (Ball et al. 2023).
algo:
  hidden: [128, 128]
  batch_size: 256
  lr: 1e-3
  gamma: 0.98
  tau: 0.02
  policy_delay: 2
  n_step: 3
  normalize_obs: true
  layer_norm: true
  pessimism: 0.5
  entropy_backup: false
  initial_alpha: 0.01
  bc_weight: 1.0
demos:
  share: 0.5
train:
  total_steps: 100_000
  updates_per_step: 0.5
