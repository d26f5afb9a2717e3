# For a GPU: many envs, large batches and a categorical critic, after FastTD3 and FastSAC.
env:
  num_envs: 128
  vectorization: shmem  # use native for a simulator that is batched itself
algo:
  hidden: [768, 384, 192]
  actor_hidden: [512, 256, 128]
  batch_size: 8192
  lr: 3e-4
  tau: 0.125
  policy_delay: 2
  normalize_obs: true
  damp_sparse_obs: true
  normalize_rewards: true
  layer_norm: true
  pessimism: 0.5
  atoms: 101
  initial_alpha: 0.003
replay:
  capacity: 2_000_000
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
