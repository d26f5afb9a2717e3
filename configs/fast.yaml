# The least wall-clock time on a CPU: small networks, and one update for four steps.
env:
  num_envs: 5
algo:
  hidden: [128, 128]
  batch_size: 128
  lr: 2e-3
  actor_lr: 6e-4
  tau: 0.05  # this and the atoms save the most steps
  policy_delay: 2
  n_step: 3
  normalize_obs: true
  damp_sparse_obs: true
  normalize_rewards: true
  layer_norm: true  # without this and so little pessimism, Ant is not learnt
  pessimism: 0.4
  atoms: 48
  value_limit: 20
  initial_alpha: 0.003
  target_entropy_scale: 0.5
replay:
  recent: 0.3  # more suits Ant, but often leaves HalfCheetah in a slow gait
collectors:
  max_lead: 256
train:
  updates_per_step: 0.25
