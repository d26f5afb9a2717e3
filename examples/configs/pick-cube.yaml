# For examples/pick_cube.py, which records the dataset. It needs gym-hil.
extends: robot
env:
  id: examples.pick_cube:make_env
  discrete_actions: {3: 3}
  intervention_key: teleop_action
  single_instance: false  # a simulator can be evaluated on a second copy, where nobody helps
demos:
  path: pick_cube
train:
  updates_per_step: 4  # it does not run by the clock
eval:
  env_kwargs: {helped: false}
log:
  success_key: succeed
