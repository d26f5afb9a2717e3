"""A task for the real Isaac Lab 3 that needs no Isaac Sim and no download: a ball in Newton."""

import gymnasium as gym
import torch
from isaaclab import sim
from isaaclab.assets import RigidObjectCfg
from isaaclab.envs import ManagerBasedRLEnvCfg, mdp
from isaaclab.managers import (
    ActionTerm,
    ActionTermCfg,
    CurriculumTermCfg,
    ObservationGroupCfg,
    ObservationTermCfg,
    RewardTermCfg,
    TerminationTermCfg,
)
from isaaclab.scene import InteractiveSceneCfg
from isaaclab.utils import configclass
from isaaclab.utils.modifiers import IntegratorCfg
from isaaclab_newton.physics import MJWarpSolverCfg, NewtonCfg


def steps(env):
    return torch.stack([env.episode_length_buf.float(), torch.arange(env.num_envs) * 1.0], 1)


def falls(env):
    return (env.episode_length_buf == 3) & (torch.arange(env.num_envs) % 2 == 1)


@configclass
class Scene(InteractiveSceneCfg):
    robot = RigidObjectCfg(
        prim_path="{ENV_REGEX_NS}/Ball",
        spawn=sim.SphereCfg(
            radius=0.1,
            rigid_props=sim.RigidBodyPropertiesCfg(),
            mass_props=sim.MassPropertiesCfg(mass=1.0),
            collision_props=sim.CollisionPropertiesCfg(),
        ),
    )


class Push(ActionTerm):
    """It only keeps the action."""

    action_dim = 2
    raw_actions = processed_actions = torch.zeros(0)

    def process_actions(self, actions):
        self.raw_actions = self.processed_actions = actions

    def apply_actions(self):
        pass


@configclass
class Policy(ObservationGroupCfg):
    steps = ObservationTermCfg(func=steps)
    height = ObservationTermCfg(func=mdp.base_pos_z)


@configclass
class Observations:
    policy = Policy()


@configclass
class Actions:
    push = ActionTermCfg(class_type=Push, asset_name="robot")


@configclass
class Rewards:
    alive = RewardTermCfg(func=mdp.is_alive, weight=1.0)


@configclass
class Terminations:
    time_out = TerminationTermCfg(func=mdp.time_out, time_out=True)
    falls = TerminationTermCfg(func=falls)


@configclass
class Curriculum:
    harder = CurriculumTermCfg(
        func=mdp.modify_reward_weight,
        params={"term_name": "alive", "weight": 50.0, "num_steps": 10},
    )


@configclass
class Ball(ManagerBasedRLEnvCfg):
    scene = Scene(num_envs=1, env_spacing=1.0)
    sim = sim.SimulationCfg(dt=0.01, physics=NewtonCfg(solver_cfg=MJWarpSolverCfg()))
    observations, actions, rewards = Observations(), Actions(), Rewards()
    terminations, curriculum = Terminations(), Curriculum()
    decimation, episode_length_s = 2, 9.0


@configclass
class FilteredBall(Ball):
    def __post_init__(self):
        self.observations.policy.height.modifiers = [IntegratorCfg(dt=0.02)]


for config in (Ball, FilteredBall):
    gym.register(
        f"Isaac-{config.__name__}",
        "isaaclab.envs:ManagerBasedRLEnv",
        disable_env_checker=True,
        kwargs={"env_cfg_entry_point": config},
    )
