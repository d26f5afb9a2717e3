# For a GPU: many envs, large batches and wide residual networks, after FlashSAC.
env:
  num_envs: 128
  vectorization: shmem  # use native for a simulator that is batched itself
algo:
  network: residual
  batch_norm: true
  hidden: [256, 1024, 1024]
  actor_hidden: [128, 512, 512]
  batch_size: 2048
  lr: 3e-4
  tau: 0.01
  policy_delay: 2
  n_step: 3
  normalize_obs: true
  damp_sparse_obs: true
  normalize_rewards: true
  atoms: 101
  value_limit: 20
  initial_alpha: 0.01
  spread: 0.33  # as in `legged`, whose robots only learn to stand with less noise at first
  final_spread: 0.1
  noise_hold: 2
replay:
  capacity: 2_000_000
  recent: 0.3
train:
  updates_per_step: 0.03125  # four for each vector step
  learning_starts: 12_800
  total_steps: 10_000_000
eval:
  every: 128_000
checkpoint:
  every: 1_280_000
log:
  every: 12_800
