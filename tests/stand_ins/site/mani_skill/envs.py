"""A success terminates, though every step pays. The time limit is an additional wrapper."""

import gymnasium as gym
import torch
from gymnasium.envs.registration import WrapperSpec

from tests.stand_ins.counting import BOUNDED, LIMIT, OBSERVED, Counting


class Env(gym.Env):
    single_observation_space = observation_space = OBSERVED
    single_action_space = action_space = BOUNDED
    device, control_freq = torch.device("cpu"), 20
    objects_seed = 2022

    def __init__(self, num_envs=1, outcome="success", sim_backend="auto"):
        self.num_envs, self.outcome, self.world = num_envs, outcome, Counting(num_envs, None)

    def reset(self, seed=None, options=None):
        if (options or {}).get("reconfigure"):
            self.objects_seed = seed
        self.world.reset((options or {}).get("env_idx", slice(None)), seed)
        self.world.terminated[:] = False
        return self.world.obs, self._info()

    def step(self, actions):
        world = self.world
        world.step(torch.as_tensor(actions))
        return world.obs, world.rewards, world.terminated, world.truncated, self._info()

    def _info(self):
        held = (self.world.t >= 3) & (self.world.obs[:, 1] % 2 == 1)
        return {"elapsed_steps": self.world.t, self.outcome: held, "reach": self.world.t * 0 + 2}


class TimeLimitWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """It takes the place of Gymnasium's, whose flag is one bool."""

    def __init__(self, env, max_episode_steps):
        gym.utils.RecordConstructorArgs.__init__(self, max_episode_steps=max_episode_steps)
        super().__init__(env.unwrapped)
        self._max_episode_steps = env.get_wrapper_attr("_max_episode_steps")

    def step(self, actions):
        obs, rewards, terminated, _, info = self.env.step(actions)
        return obs, rewards, terminated, info["elapsed_steps"] >= self._max_episode_steps, info


gym.register(
    "PickCounting-v1",
    Env,
    max_episode_steps=LIMIT,
    disable_env_checker=True,
    vector_entry_point="mani_skill.vector:refused_by_make_vec",
    additional_wrappers=(
        WrapperSpec("MSTimeLimit", f"{__name__}:TimeLimitWrapper", {"max_episode_steps": LIMIT}),
    ),
)
