# One real robot with its own cameras. Name demos.path, env.control_hz, and any base policy.
# Set train.total_steps: the noise and the step sizes fall over it.
extends: demos
env:
  single_instance: true
  features: timm:resnet18.a1_in1k
  residual_scale: 0.5
algo:
  gamma: 0.99
  n_step: 5
  lr_schedule: cosine
  final_lr: 2e-4
  weight_decay: 0.5  # or a few episodes are told apart by inputs that mean nothing
  normalize_rewards: true
  critic_activation: silu
  atoms: 64
  value_limit: 20
  spread: 0.2
  final_spread: 0.12
  bc_weight: 3.0
demos:
  max_successes: 20_000
replay:
  capacity: 100_000
train:
  total_steps: 30_000
  learning_starts: 100
  updates_per_step: auto
eval:
  every: 5000
checkpoint:
  every: 2500
log:
  every: 250
