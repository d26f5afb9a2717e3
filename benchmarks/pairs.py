"""Trains every pair of features together, on an env whose best actions and values are known.

python -m benchmarks.pairs [SEED]
"""

import contextlib
import io
import itertools
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict

from collectors.envs.spaces import Spaces
from collectors.support.tree import dotted, leaves
from learners.settings import Settings
from offpolicy import ConfigError, ReplayBuffer, load_policy, train
from offpolicy.algorithms import make_learner
from offpolicy.config.loading import load
from offpolicy.config.schema import Config
from offpolicy.storage.checkpoints import find_stored
from offpolicy.storage.run_folder import REPLAY, checkpoint_folders

# A feature that is off is left as the preset has it.
PRESETS = ("sac", "td3", "fast", "efficient", "strong", "gpu", "demos", "pixels")
FEATURES: dict[str, dict[str, list[str]]] = {
    "preset": {name: [name] for name in PRESETS},
    "history": {
        "": [],
        "history": ["env.history=2", "env.history_actions=true"],
        "gru": ["env.history=2", "algo.encoder=gru"],
    },
    "images": {"": [], "images": ["env.kwargs.camera=true"]},
    "demonstrations": {"": [], "demonstrations": ["demos.path=shown.npz"]},
    "corrections": {"": [], "corrections": ["env.kwargs.helped=true", "env.intervention_key=hand"]},
    "hindsight": {"": [], "hindsight": ["replay.hindsight=0.5"]},
    "priorities": {"": [], "priorities": ["replay.sampler=prioritized"]},
    "n-step": {"": [], "n-step": ["algo.n_step=3"]},
    "normalising": {
        "": [],
        "normalising": ["algo.normalize_obs=true", "algo.normalize_rewards=true"],
    },
    "repeat": {"": [], "repeat": ["env.action_repeat=2"]},
    "parts": {
        "": [],
        "network": ["algo.network=benchmarks.pairs:Network"],
        "subclass": ["algo.name=examples.smooth_sac:SmoothSAC", "algo.kwargs.weight=0.01"],
    },
}
GAMMA, DECISIONS, BEST_PAY = 0.7, 4, 2.0
# Small and quick, whatever the preset says. All else is the preset's own.
SMALL = [
    *("env.id=benchmarks.pairs:Probe", "env.num_envs=2", "env.vectorization=sync"),
    *("algo.hidden=48,48", "algo.actor_hidden=48,48", "algo.batch_size=64", f"algo.gamma={GAMMA}"),
    *("algo.lr=3e-3", "algo.actor_lr=2e-3", "algo.tau=0.05", "algo.initial_alpha=0.02"),
    *("algo.lr_schedule=cosine", "algo.final_lr=3e-4"),
    *("algo.image_shift=1", "algo.exploration_noise=0.2"),
    *("replay.capacity=16000", "train.total_steps=3000", "train.learning_starts=300"),
    *("train.updates_per_step=0.4", "eval.episodes=0", "collectors.count=0", "compile=false"),
    *("device=cpu", "threads=1", "run_dir=run"),
]
# Some runs cannot be hurried so. A fault stays when they take their time.
PATIENT = ["algo.lr=1e-3", "algo.actor_lr=3e-4", "train.total_steps=12000"]
# A policy that misses one of its inputs is off by 0.29 or 0.35.
MAX_ACTION_ERROR, MAX_VALUE_ERROR = 0.2, 0.1

Choice = dict[str, str]


class Probe(gym.Env):
    """The best action is [goal, cue]. It is paid `BEST_PAY` a frame, less its squared error.

    With a camera, only the picture has the cue. If it `blinks`, every second decision lacks it.
    Episodes only ever time out, so the best value is that pay over 1 - gamma.
    """

    action_space = Box(-1, 1, (2,))
    render_mode = "rgb_array"

    def __init__(
        self, frames: int = 1, camera: bool = False, blinks: bool = False, helped: bool = False
    ) -> None:
        self.frames, self.blinks, self.helped = frames, blinks, helped
        self.max_episode_steps = frames * DECISIONS
        cue = Box(0, 255, (8, 8, 3), np.uint8) if camera else Box(-1, 1, (1,))
        goal = Box(-2, 2, (2,))
        self.observation_space = Dict(cue=cue, achieved_goal=goal, desired_goal=goal)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.best = np.float32(
            [self.np_random.uniform(-0.5, 0.5), self.np_random.choice([-0.5, 0.5])]
        )
        self.frame, self.achieved = 0, np.zeros(2, np.float32)
        return self.observe(), {}

    def step(self, action: np.ndarray) -> Any:
        info = {}
        if self.helped and self.np_random.random() < 0.2:
            action = info["hand"] = self.best
        self.frame += 1
        self.achieved = np.float32([action[0], abs(action[1] - self.best[1])])  # hides the cue
        obs = self.observe()
        reward = self.compute_reward(self.achieved, obs["desired_goal"], info)
        return obs, reward, False, self.frame == self.max_episode_steps, info

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> Any:
        return BEST_PAY - np.square(achieved - desired).sum(-1)

    @property
    def cue(self) -> float:
        return 0.0 if self.blinks and self.frame // self.frames % 2 else float(self.best[1])

    def observe(self) -> dict[str, np.ndarray]:
        shape = self.observation_space["cue"].shape
        cue = (
            np.float32([self.cue]) if shape == (1,) else np.full(shape, 128 + 200 * self.cue, "u1")
        )
        return {"cue": cue, "achieved_goal": self.achieved, "desired_goal": self.best * [1, 0]}

    def render(self) -> np.ndarray:
        return np.full((8, 8, 3), 128 + 200 * np.array([self.best[0], self.cue, 0]), np.uint8)


class Network(torch.nn.Sequential):
    def __init__(self, inputs: int, outputs: int) -> None:
        layers = (
            torch.nn.Linear(inputs, 48),
            torch.nn.ELU(),
            torch.nn.Linear(48, 48),
            torch.nn.ELU(),
        )
        super().__init__(*layers, torch.nn.Linear(48, outputs))


class Result(NamedTuple):
    action_error: float  # the root mean square, in the worse of the two dimensions
    value_error: float  # as a share of the true value

    @property
    def is_right(self) -> bool:
        return self.action_error < MAX_ACTION_ERROR and abs(self.value_error) < MAX_VALUE_ERROR


def sources_of(choice: Choice) -> list[str]:
    words = [*SMALL, *(word for name, level in choice.items() for word in FEATURES[name][level])]
    env = load(words).env
    words += [f"env.kwargs.frames={env.action_repeat}", f"env.kwargs.blinks={bool(env.history)}"]
    return words + ["env.pixels=8"] * bool(env.pixels)


def is_allowed(choice: Choice) -> bool:
    """Some pairs are refused by name, and those are found by asking."""
    try:
        sources_of(choice)
    except ConfigError:
        return False
    return True


def covering(seed: int) -> list[Choice]:
    """Few choices, in which each allowed pair of levels occurs."""
    generator = random.Random(seed)
    levels = [(name, level) for name in FEATURES for level in FEATURES[name]]
    pairs = [pair for pair in itertools.combinations(levels, 2) if pair[0][0] != pair[1][0]]
    allowed = {pair for pair in pairs if is_allowed(dict(pair))}
    missing, choices = set(allowed), []

    def pairs_of(choice: Choice) -> set[Any]:
        return set(itertools.combinations([one for one in levels if one in choice.items()], 2))

    while missing:
        choice = dict(generator.choice(sorted(missing)))
        for name in generator.sample(
            [one for one in FEATURES if one not in choice], len(FEATURES) - 2
        ):
            options = [
                choice | {name: one}
                for one in generator.sample([*FEATURES[name]], len(FEATURES[name]))
            ]
            options = [one for one in options if pairs_of(one) <= allowed]
            choice = max(options, key=lambda one: len(pairs_of(one) & missing))
        missing -= pairs_of(choice)
        choices.append({name: choice[name] for name in FEATURES})
    return choices


def measure(choice: Choice, *more: str) -> Result:
    """It trains in the working directory."""
    config = load(sources := [*sources_of(choice), *more])
    if config.demos.path:
        _record(config)
    train(*sources)
    true_value = BEST_PAY * config.env.action_repeat / (1 - GAMMA)
    return Result(_action_error(config), _learnt_value() / true_value - 1)


def _unaided(config: Config) -> Probe:
    return Probe(**config.env.kwargs | {"helped": False})


def _seen(env: Probe, config: Config) -> Any:
    return env.render() if config.env.pixels else env.observe()


def _record(config: Config) -> None:
    """A row for each frame, of a controller that is nearly right."""
    env, generator, rows = _unaided(config), np.random.default_rng(0), []
    for episode in range(60):
        env.reset(seed=episode)
        for frame in range(env.max_episode_steps):
            if frame % env.frames == 0:
                action = env.best + generator.uniform(-0.1, 0.1, 2)
            obs = _seen(env, config)
            _, reward, _, ended, _ = env.step(action)
            row = {"obs": obs, "next_obs": _seen(env, config), "actions": action, "rewards": reward}
            rows.append({dotted(*path): x for path, x in leaves(row | {"dones": ended})})
    np.savez(config.demos.path[0], **{name: [row[name] for row in rows] for name in rows[0]})


def _action_error(config: Config) -> float:
    """Of the stored policy, as a user would play it."""
    env, policy, errors = _unaided(config), load_policy("run"), []
    for episode in range(50):
        env.reset(seed=1000 + episode)
        policy.reset()
        for _ in range(DECISIONS):
            errors.append((action := policy(_seen(env, config))) - env.best)
            for _ in range(env.frames):
                env.step(action)
    return float(np.sqrt(np.square(errors).mean(0)).max())


def _learnt_value() -> float:
    """Of the policy's own actions, in the env's units."""
    stored = find_stored(Path("run"))
    spaces, settings = Spaces.from_plain(stored["spaces"]), Settings(**stored["settings"])
    learner: Any = make_learner(stored["algo"], spaces, settings, "cpu")
    learner.load_state_dict(stored["learner"])
    state, _ = learner.states(ReplayBuffer.load(checkpoint_folders(Path("run"))[0] / REPLAY)[-500:])
    scale = learner.values.normalizer.scale if settings.normalize_rewards else 1
    return float(learner.q_values(state, learner.policy_actions(state)).detach().mean() / scale)


def _measure_aside(choice: Choice, *more: str) -> Result:
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        return measure(choice, *more)


def main(seed: int) -> int:
    verdicts = []
    for choice in covering(seed):
        result, verdict = _measure_aside(choice, f"seed={seed}"), "right"
        if not result.is_right:
            result = _measure_aside(choice, f"seed={seed}", *PATIENT)
            verdict = "slow" if result.is_right else "WRONG"
        verdicts.append(verdict)
        errors = f"action {result.action_error:.2f}  value {result.value_error:+4.0%}"
        print(f"{verdict:5}  {errors} ", *filter(None, choice.values()), flush=True)
    print(dict(Counter(verdicts)))
    return "WRONG" in verdicts


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 0))
