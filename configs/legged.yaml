# Legged robots on a CPU. Name a task after it, such as `go1`.
env:
  num_envs: 32
algo:
  critics: 1
  hidden: [128, 128]
  batch_size: 512
  lr: 3e-3
  actor_lr: 2e-3
  lr_schedule: cosine
  final_lr: 5e-4
  gamma: 0.95
  tau: 0.1
  policy_delay: 2
  n_step: 2
  normalize_obs: true
  normalize_rewards: true
  layer_norm: true
  critic_activation: silu
  atoms: 32
  value_limit: 20
  initial_alpha: 0.04
  spread: 0.33  # with less noise at first, a robot only learns to stand
  final_spread: 0.1
replay:
  capacity: 200_000
  recent: 0.3
collectors:
  max_lead: 2048
train:
  total_steps: 1_200_000
  learning_starts: 10_000
  updates_per_step: 0.05
eval:
  every: 400_000
checkpoint:
  every: 200_000
log:
  every: 20_000
