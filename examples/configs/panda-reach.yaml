# panda-gym's PandaReach, with hindsight. It needs `pip install panda-gym`.
env:
  id: panda_gym:PandaReach-v3
algo:
  lr: 1e-3
  gamma: 0.95
  hidden: [64, 64]
  normalize_obs: true
  initial_alpha: 0.1
replay:
  hindsight: 0.8
train:
  total_steps: 10_000
eval:
  every: 5_000
  episodes: 20
