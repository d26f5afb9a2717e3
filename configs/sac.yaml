# SAC with automatic entropy tuning and its paper's settings, which are the defaults.
algo:
  name: sac
