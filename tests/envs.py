"""Small envs with known answers. `tests.envs:Name-v0` finds each."""

import fcntl
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def note(path, line):
    if path:
        with open(path, "a") as file:
            print(line, file=file)


class Gated(gym.Env):
    """It pays the action. As the evaluation's env, it steps only while there is a file `open`."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, gated=False, delay=0.0):
        self.gated, self.delay = gated, delay

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        while self.gated and not Path("open").exists():
            Path("waiting").write_text(str(os.getpid()))
            time.sleep(0.02)
        time.sleep(self.delay)
        return np.ones(1, np.float32), float(action[0]), True, False, {}


class Counter(gym.Env):
    """obs = t, in one array that is changed in place. Reward 1. Can fail on cue."""

    observation_space = spaces.Box(0, 1e6, (1,), np.float64)

    def __init__(
        self,
        length=3,
        ending="truncated",
        fault=None,
        at=50,
        once=None,
        delay=0,
        diary=None,
        low=-1,
        high=1,
    ):
        self.length, self.ending, self.delay, self.diary = length, ending, delay, diary
        self.fault, self.at, self.once = fault, at, once
        self.action_space = spaces.Box(
            np.atleast_1d(low) * 1.0, np.atleast_1d(high) * 1.0, dtype=np.float64
        )
        self.obs, self.steps = np.zeros(1), 0
        note(diary, f"built {os.getpid()}")
        if fault == "constructor":
            raise RuntimeError("no licence today")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        note(self.diary, f"reset {seed}")
        self.obs[:] = 0
        return self.obs, {}

    def step(self, action):
        assert action.dtype == np.float64
        assert self.action_space.contains(action)
        time.sleep(self.delay)
        self.obs += 1
        self.steps += 1
        note(self.diary, f"step {action.tolist()}")
        reward = self._misbehave() if self.steps == self.at else 1.0
        ended = bool(self.obs[0] >= self.length)
        info = {"height": 2.0, "is_success": ended}
        return (
            self.obs,
            reward,
            ended and self.ending != "truncated",
            ended and self.ending != "terminated",
            info,
        )

    def _misbehave(self):
        if self.once:
            if Path(self.once).exists():
                return 1.0
            Path(self.once).touch()
        if self.fault == "raise":
            raise RuntimeError("the simulator broke")
        if self.fault == "exit":
            os._exit(9)
        if self.fault == "hang":
            Path("hanging").touch()
            time.sleep(600)
        self.obs += {"infinite obs": np.inf, "huge obs": 1e300}.get(self.fault, 0)
        return {"nan reward": np.nan, "huge reward": 1e30}.get(self.fault, 1.0)

    def close(self):
        note(self.diary, "closed")


class Supervised(Counter):
    """A person takes over in each episode's steps 2 and 3, with the step's number as the action."""

    def __init__(self, always_reports=False, applied=None):
        super().__init__(length=6, low=-4, high=4)
        self.always_reports, self.applied = always_reports, applied

    def step(self, action):
        takes_over = self.obs[0] in (2, 3)
        action = self.obs.copy() if takes_over else action
        obs, _, terminated, truncated, info = super().step(action)
        if takes_over or self.always_reports:
            info["human"] = {"action": action if self.applied is None else self.applied}
        return obs, float(takes_over), terminated, truncated, info


class FourValues(Counter):
    def step(self, action):
        return self.obs, 0.0, False, {}


class WrongShape(Counter):
    observation_space = spaces.Box(0, 1, (2,))


class Probe(gym.Env):
    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, kind, discrete=False):
        self.kind = kind
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.sign = 0, self.np_random.choice([-1.0, 1.0])
        first = {"observation": self.sign, "both": self.sign, "delayed": -1.0}.get(self.kind, 0.0)
        return np.float32([first]), {}

    def step(self, action):
        self.t += 1
        push = 2.0 * action - 1 if np.ndim(action) == 0 else float(action[0])
        if self.kind == "delayed":
            return np.float32([1]), float(self.t == 2), self.t == 2, False, {}
        if self.kind in ("time limit", "five steps"):
            ended = self.t == 5
            return np.float32([0]), 1.0, ended and self.kind == "five steps", ended, {}
        reward = {
            "constant": 1.0,
            "observation": self.sign,
            "action": push,
            "both": self.sign * push,
        }
        return np.float32([0]), reward[self.kind], True, False, {}


class RarelyPays(gym.Env):
    """One episode in ten is in a state that pays 1 a step or, less often, in one that pays 0.5."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.pay = 0, self.np_random.choice([0, 0.5, 1], p=[0.9, 0.02, 0.08])
        return np.float32([self.pay]), {}

    def step(self, action):
        self.t += 1
        return np.float32([self.pay]), float(self.pay), False, self.t == 5, {}


class OneOutlier(Gated):
    """The best action is 0.5."""

    steps = 0

    def step(self, action):
        self.steps += 1
        reward = -1e6 if self.steps == 100 else 1 - float(action[0] - 0.5) ** 2
        return np.ones(1, np.float32), reward, True, False, {}


class Sampled(gym.Env):
    """Draws its observations from any space. Its episodes last 2 to 4 steps."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, observation_space, action_space=None):
        self.observation_space = observation_space
        self.action_space = action_space or spaces.Box(-1, 1, (2,))
        self.label = "unset"

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(2, 5))
        return self._observe(), {"left": self.left}

    def step(self, action):
        assert self.action_space.contains(action)
        self.left -= 1
        reward = float(spaces.flatten(self.action_space, action).sum())
        terminated = self.left == 0 and bool(self.np_random.random() < 0.5)
        info = {"left": self.left, "half": np.float32(reward / 2)}
        return self._observe(), reward, terminated, self.left == 0 and not terminated, info

    def render(self):
        return np.full((2, 2, 3), self.left, np.uint8)


class Scripted(gym.Env):
    """obs = [t, t] for 10 steps. `change` rewrites a step's result, given as a dict with `t`."""

    observation_space = spaces.Box(-99, 99, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, change=lambda now: {}, observation_space=None, observe=None):
        self.change, self.steps = change, 0
        self.observation_space = observation_space or self.observation_space
        self.observe = observe or (lambda t: np.float32([t, t]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(0), {}

    def step(self, action):
        self.t, self.steps = self.t + 1, self.steps + 1
        result = {"obs": self.observe(self.t), "reward": 1.0, "terminated": False}
        result |= {"truncated": self.t == 10, "info": {}}
        return tuple(
            (result | self.change({"t": self.t, "steps": self.steps})).get(key) for key in result
        )


class OnAPort(Scripted):
    def __init__(self, rank, start):
        super().__init__()
        self.port = open(f"port-{rank}", "w")  # noqa: SIM115
        fcntl.flock(self.port, fcntl.LOCK_EX | fcntl.LOCK_NB)
        note("built", f"{rank} {start}")

    def close(self):
        self.port.close()


class Chatty(Scripted):
    def step(self, action):
        print("stepping", flush=True)
        return super().step(action)


class Spot(gym.Env):
    """Point at the bright square. Each of 5 steps pays 1 less the distance; blind play gets 2.2."""

    observation_space = spaces.Box(0, 255, (24, 24, 3), np.uint8)
    action_space = spaces.Box(-1, 1, (2,))

    def _show(self):
        row, column = self.np_random.integers(2, 19, 2)
        self.target = (np.array([row, column]) - 10) / 12
        image = np.zeros((24, 24, 3), np.uint8)
        image[row : row + 4, column : column + 4] = 255
        return image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._show(), {}

    def step(self, action):
        self.t += 1
        reward = 1 - float(np.linalg.norm(action - self.target))
        return self._show(), reward, self.t == 5, False, {}


class Recall(gym.Env):
    """It shows a sign, and then two zeros. The third action is paid for matching the sign."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.sign = 0, self.np_random.choice([-1.0, 1.0])
        return np.float32([self.sign]), {}

    def step(self, action):
        self.t += 1
        return np.float32([0]), float(self.t == 3) * self.sign * action[0], self.t == 3, False, {}


class WithoutVelocities(gym.wrappers.TransformObservation):
    """For Pendulum and Gymnasium's MuJoCo walkers, whose velocities come last."""

    def __init__(self, env):
        kept = -(env.unwrapped.model.nv if hasattr(env.unwrapped, "model") else 1)
        whole = env.observation_space
        space = spaces.Box(whole.low[:kept], whole.high[:kept], dtype=whole.dtype)
        super().__init__(env, lambda obs: obs[:kept], space)


class VelocitiesApart(gym.wrappers.TransformObservation):
    """The same positions as `obs`, and the rest as `velocities`, for privileged critics."""

    def __init__(self, env):
        positions = WithoutVelocities(env).observation_space
        (kept,), (whole,) = positions.shape, env.observation_space.shape
        velocities = spaces.Box(-np.inf, np.inf, (whole - kept,), positions.dtype)
        space = spaces.Dict(obs=positions, velocities=velocities)
        super().__init__(env, lambda obs: {"obs": obs[:kept], "velocities": obs[kept:]}, space)


class Glimpse(Sampled):
    """The smallest image beside a vector, which keeps a stored run small."""

    def __init__(self):
        image = spaces.Box(0, 255, (8, 8, 3), np.uint8)
        super().__init__(spaces.Dict(image=image, state=spaces.Box(-1, 1, (2,))))


class Reach(gym.Env):
    """A goal env: a point in the plane, with a sparse reward."""

    observation_space = spaces.Dict(
        {key: spaces.Box(-9, 9, (2,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = spaces.Box(-1, 1, (2,))

    def compute_reward(self, achieved, desired, info):
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.1) - 1.0

    def _observe(self):
        return {"observation": self.at, "achieved_goal": self.at, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.goal = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        self.t = 0
        return self._observe(), {}

    def step(self, action):
        self.t += 1
        self.at = self.at + 0.25 * action
        reward = float(self.compute_reward(self.at, self.goal, {}))
        return self._observe(), reward, False, self.t == 15, {"success": reward == 0}


class BatchedCounter:
    """As simulators come: torch tensors, no declared mode, a dense final observation."""

    single_observation_space = spaces.Box(0, 1e6, (1,))
    single_action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, num_envs=2, reports_final=True):
        import torch

        self.num_envs, self.reports_final = num_envs, reports_final
        self.obs, self.lengths = torch.zeros(num_envs, 1), 3 + torch.arange(num_envs)

    def reset(self, *, seed=None, options=None):
        return self.obs.zero_(), {}

    def step(self, actions):
        self.obs += 1 + 0 * actions  # which needs a tensor
        ended, final = self.obs[:, 0] >= self.lengths, self.obs.clone()
        final[~ended] = float("nan")
        self.obs[ended] = 0
        info = {"final_observation": final} if self.reports_final else {}
        return self.obs, ended * 0 + 1.0, ended & False, ended, info


for kind in (Counter, Supervised, Probe, Spot, Glimpse, Recall, Reach, BatchedCounter):
    if f"{kind.__name__}-v0" not in gym.registry:
        gym.register(f"{kind.__name__}-v0", f"tests.envs:{kind.__name__}")

NESTED = spaces.Dict(
    a=spaces.Box(-1, 1, (3,)),
    b=spaces.Dict(
        c=spaces.Discrete(4), d=spaces.Tuple((spaces.Box(-1, 1, (2,)), spaces.MultiBinary(2)))
    ),
)
OBSERVATION_SPACES = {
    "float64": spaces.Box(-1, 1, (2, 3), np.float64),
    "scalar": spaces.Box(-1, 1, ()),
    "int16": spaces.Box(-5, 5, (4,), np.int16),
    "discrete": spaces.Discrete(5, start=-2),
    "multi-discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, -1]]),
    "multi-binary": spaces.MultiBinary([2, 2]),
    "nested": NESTED,
    "tuple": spaces.Tuple((spaces.Discrete(2), spaces.Box(0, 1, (2,)))),
    "channels last": spaces.Box(0, 255, (12, 10, 3), np.uint8),
    "image and vector": spaces.Dict(
        img=spaces.Box(0, 255, (3, 32, 32), np.uint8), vec=spaces.Box(0, 1, (4,))
    ),
}


class Levels(gym.Env):
    """A curriculum that rises with every step, and pays its level."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, index=0):
        self.level, self.share = 1000 * index, 0.0

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.level += 1
        return np.zeros(1, np.float32), self.level - 1, self.level % 10 == 0, False, {}

    def set_progress(self, share):
        self.share = share

    def state_dict(self):
        return {"level": self.level}

    def load_state_dict(self, state):
        self.level = state["level"]
