seed: 0
device: cpu
precision: auto
compile: false
threads: auto
resume: false
init_from: null
env:
  id: Pendulum-v1
  kwargs: {}
  wrappers: []
  num_envs: 1
  vectorization: sync
  workers: null
  autoreset: null
  single_instance: false
  max_episode_steps: null
  action_low: null
  action_high: null
  actor_keys: null
  critic_keys: null
algo:
  name: sac
  gamma: 0.99
  tau: 0.005
  lr: 0.0003
  batch_size: 8
  hidden: [4]
  n_step: 1
  normalize_obs: true
  policy_delay: 1
  alpha: auto
  initial_alpha: 1.0
  target_entropy: auto
  exploration_noise: 0.1
  target_noise: 0.2
  target_noise_clip: 0.5
  noise_hold: 1.0
  image_shift: 4
replay:
  capacity: 100
  sampler: prioritized
  priority_exponent: 0.6
  priority_beta: 0.4
  hindsight: 0.0
  path: null
  prefill: null
  transfer: auto
collectors:
  count: 0
  max_lead: auto
  restarts: 0
  timeout: 300.0
train:
  total_steps: 60
  learning_starts: 20
  updates_per_step: 1.0
  max_seconds: null
  stop_return: null
eval:
  every: 20
  episodes: 1
  max_steps: 5
  env_kwargs: {}
checkpoint:
  every: 50000
  keep: 2
  replay: true
log:
  every: 20
  info_keys: []
  trace: false
