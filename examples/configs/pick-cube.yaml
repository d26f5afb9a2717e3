# For examples/pick_cube.py, which records the dataset. It needs gym-hil.
extends: robot
env:
  id: examples.pick_cube:make_env
  discrete_actions: {3: 3}
  intervention_key: teleop_action
  single_instance: false  # a simulator can be evaluated on a second copy, where nobody helps
algo:  # for episodes of about 20 steps
  gamma: 0.97
  n_step: 3
  bc_weight: 0.5
  weight_decay: 0.1
demos:
  path: pick_cube
train:
  total_steps: 10_000
  updates_per_step: 4  # it does not run by the clock
eval:
  env_kwargs: {helped: false}
log:
  success_key: succeed
