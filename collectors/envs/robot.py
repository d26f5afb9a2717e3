"""What a robot's controller must know to use a policy, as far as the simulator tells.

`control_period` is in seconds. The others have an entry for each action: the joint in
`joint_names` is driven to `default_pose + action_scale * action`, with `stiffness` and `damping`.
"""

import json
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from collectors.envs import instances
from collectors.support.tree import to_numpy

Facts: TypeAlias = dict[str, Any]


def facts_of(env: Any) -> Facts:
    """As plain data, which a checkpoint can hold. They are an extra, and never cost a run."""
    try:
        return json.loads(json.dumps(dict(_told_by(env)), default=_as_list))
    except Exception as error:
        warnings.warn(f"exported files will lack the robot's facts: {error!r}", stacklevel=1)
        return {}


def _as_list(values: Any) -> Any:
    if (array := to_numpy(values)).dtype.hasobject:
        raise TypeError(f"{values!r} is no plain data")
    return array.tolist()


def _told_by(env: Any) -> Facts:
    if own := instances.find_attribute(env, "robot_facts"):
        return own()
    inner = [*instances.layers(env)][-1]
    if type(model := getattr(inner, "model", None)).__name__ != "MjModel":
        return {}
    facts = {"control_period": float(inner.dt)} if hasattr(inner, "dt") else {}
    is_mujoco_env = any(kind.__name__ == "MujocoEnv" for kind in type(inner).__mro__)
    drives_actuators = is_mujoco_env and inner.action_space.shape == (model.nu,)  # type: ignore[union-attr]
    return facts | (of_actuators(model) if drives_actuators else {})


def of_actuators(model: Any, joints: Sequence[str] | None = None) -> Facts:
    """From a MuJoCo model: of all its actuators, or of those that drive these joints."""
    import mujoco

    on_joints = np.flatnonzero(model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT)
    by_joint = {model.joint(model.actuator_trnid[one, 0]).name: one for one in on_joints}
    if joints is None and len(by_joint) < model.nu:  # some pull tendons, or share a joint
        return {}
    if not by_joint.keys() >= set(joints := list(joints or by_joint)):
        return {}
    ids = [by_joint[name] for name in joints]
    gain, bias = model.actuator_gainprm[ids, 0], model.actuator_biasprm[ids]
    facts: Facts = {"joint_names": joints}
    if np.array_equal(bias[:, 1], -gain):  # position servos, whose damping may be the joint's own
        passive = model.dof_damping[model.jnt_dofadr[model.actuator_trnid[ids, 0]]]
        facts |= {"stiffness": numbers(gain), "damping": numbers(passive - bias[:, 2])}
    return facts


def of_targets(default_pose: Any, action_scale: Any, count: int) -> Facts:
    return {
        "default_pose": numbers(default_pose, count),
        "action_scale": numbers(action_scale, count),
    }


def position_terms(env: Any) -> list[Any]:
    """The action terms of mjlab's or Isaac Lab's env, if all of them set joints' positions."""
    manager = getattr(env, "action_manager", None)
    terms = [manager.get_term(name) for name in manager.active_terms] if manager else []
    return terms if all(type(term).__name__ == "JointPositionAction" for term in terms) else []


def joined(parts: Iterable[Facts]) -> Facts:
    """Those of several action terms, end to end. Only what all of them know is kept."""
    parts = list(parts)
    shared = [name for name in parts[0] if all(name in part for part in parts)] if parts else []
    return {name: [value for part in parts for value in part[name]] for name in shared}


def numbers(values: Any, count: int | None = None) -> list[float]:
    """With a row for each env, the median, which randomisation leaves near the nominal value."""
    values = np.median(np.atleast_2d(to_numpy(values)), axis=0)
    return [float(f"{value:.7g}") for value in np.broadcast_to(values, count or len(values))]
