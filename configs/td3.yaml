# TD3 with the settings of its authors' code (sfujim/TD3).
algo:
  name: td3
  policy_delay: 2
