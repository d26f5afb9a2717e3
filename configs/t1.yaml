# Booster's T1 humanoid follows a velocity command: MuJoCo Playground's task, as EnvPool has it.
env:
  id: T1JoystickFlatTerrain-v1
  library: envpool
algo:
  symmetry: learners.mirrors:t1
train:
  total_steps: 2_000_000
