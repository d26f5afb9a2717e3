# robosuite's Lift. It needs `pip install robosuite h5py mujoco==3.3.7`.
extends: efficient
env:
  id: robosuite:make
  kwargs:
    env_name: Lift
    robots: Panda
    reward_shaping: true
    use_camera_obs: false
    has_offscreen_renderer: false
    hard_reset: false
    ignore_done: true  # its own time limit would count as a termination
  seed_kwarg: seed
  wrappers: [robosuite.wrappers:GymWrapper]
  max_episode_steps: 500
train:
  total_steps: 100_000
