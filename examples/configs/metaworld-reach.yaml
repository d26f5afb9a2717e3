# Meta-World's reach. It needs `pip install metaworld`.
extends: efficient
env:
  id: metaworld:Meta-World/MT1
  kwargs: {env_name: reach-v3}
  seed_kwarg: seed  # it ignores the seed of reset
train:
  total_steps: 100_000
log:
  success: any  # as the benchmark counts it
