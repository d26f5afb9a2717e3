# Unitree's Go1 follows a velocity command: MuJoCo Playground's task, as EnvPool has it.
env:
  id: Go1JoystickFlatTerrain-v1
  library: envpool
algo:
  symmetry: learners.mirrors:go1
