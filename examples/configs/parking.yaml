# highway-env's parking, with hindsight. It needs `pip install highway-env`.
env:
  id: highway_env:parking-v0
algo:
  lr: 1e-3
  gamma: 0.95
  normalize_obs: true
  initial_alpha: 0.1
replay:
  hindsight: 0.8
train:
  total_steps: 100_000
