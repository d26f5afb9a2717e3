# TD3. Its paper's widths, step size and batch follow from the name, unless a config sets them.
algo:
  name: td3
  policy_delay: 2
