# TD3. Its paper's widths, step size, batch and delay follow from the name, unless a config sets them.
algo:
  name: td3
