# One real robot with its own cameras. Name demos.path, env.control_hz, and any base policy.
extends: demos
env:
  single_instance: true
  features: timm:resnet18.a1_in1k
algo:
  hidden: [256, 256]
  batch_size: 128
  gamma: 0.97
  spread: 0.3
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
