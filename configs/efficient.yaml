# For slow simulators and real robots: more learning from each env step.
algo:
  lr: 1e-3
train:
  updates_per_step: 2
