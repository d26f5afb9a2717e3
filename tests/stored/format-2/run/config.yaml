seed: 0
device: auto
precision: auto
compile: false
threads: auto
resume: false
init_from: null
env:
  id: Pendulum-v1
  kwargs: {}
  wrappers: []
  index_kwarg: null
  seed_kwarg: null
  num_envs: 5
  vectorization: sync
  workers: null
  autoreset: null
  single_instance: false
  max_episode_steps: 25
  action_low: null
  action_high: null
  actor_keys: null
  critic_keys: null
algo:
  name: sac
  gamma: 0.98
  tau: 0.05
  lr: 0.001
  actor_lr: 0.0006
  hidden: [8, 8]
  actor_hidden: null
  policy_delay: 2
  normalize_obs: true
  damp_sparse_obs: true
  normalize_rewards: true
  critic_activation: relu
  layer_norm: true
  pessimism: 0.7
  atoms: 48
  value_limit: 20.0
  image_shift: 4
  alpha: auto
  initial_alpha: 0.003
  target_entropy: auto
  target_entropy_scale: 0.5
  exploration_noise: 0.1
  target_noise: 0.2
  target_noise_clip: 0.5
  kwargs: {}
  batch_size: 8
  n_step: 3
  noise_hold: 1.0
replay:
  capacity: 60
  sampler: uniform
  priority_exponent: 0.6
  priority_beta: 0.4
  hindsight: 0.0
  path: null
  prefill: null
  transfer: auto
collectors:
  count: 0
  backend: process
  address: null
  cpus: 1.0
  max_lead: 256
  restarts: 0
  timeout: 300.0
train:
  total_steps: 40
  learning_starts: 20
  updates_per_step: 0.25
  max_seconds: null
  stop_return: null
eval:
  every: 20
  episodes: 1
  max_steps: 10000
  env_kwargs: {}
  video: false
checkpoint:
  every: 50000
  keep: 1
  replay: true
log:
  every: 20
  info_keys: []
  success: last
  trackers: []
  trace: false
