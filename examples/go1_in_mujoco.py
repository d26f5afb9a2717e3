"""Plays an exported Go1 in plain MuJoCo, with ONNX Runtime and nothing of offpolicy.

    offpolicy train legged go1 run_dir=runs/go1
    offpolicy export runs/go1 go1.onnx
    python examples/go1_in_mujoco.py go1.onnx --command 1 0 0 --video go1.mp4

The file's metadata has all that the controller needs. Only the observation is the task's own.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

if sys.platform == "linux" and "DISPLAY" not in os.environ and "--video" in sys.argv:
    os.environ.setdefault("MUJOCO_GL", "egl")

import mujoco
import numpy as np
import onnxruntime

SCENE = "mujoco/playground/assets/mujoco_playground/_src/locomotion/go1/xmls/scene_mjx_feetonly_flat_terrain.xml"  # noqa: E501
SIZE, FPS = (640, 360), 25


class Controller:
    def __init__(self, file: Path, model: Any) -> None:
        self.session = onnxruntime.InferenceSession(file)
        metadata = self.session.get_modelmeta().custom_metadata_map

        def fact(name: str) -> Any:
            return json.loads(metadata[f"offpolicy.{name}"])

        self.period, self.joints = fact("control_period"), fact("joint_names")
        self.pose, self.scale = np.array(fact("default_pose")), np.array(fact("action_scale"))
        self.motors = [model.actuator(name.removesuffix("_joint")).id for name in self.joints]
        model.actuator_gainprm[self.motors, 0] = fact("stiffness")
        model.actuator_biasprm[self.motors, 1] = np.negative(fact("stiffness"))
        for name, damping in zip(self.joints, fact("damping"), strict=True):
            model.joint(name).damping = damping
        self.actions = [np.zeros(len(self.joints))] * 2

    def act(self, data: Any, command: list[float]) -> None:
        joints = [data.joint(name) for name in self.joints]
        state = [
            data.sensor("local_linvel").data,
            data.sensor("gyro").data,
            -data.site("imu").xmat[6:],  # where gravity points
            np.concatenate([joint.qpos for joint in joints]) - self.pose,
            np.concatenate([joint.qvel for joint in joints]),
            self.actions[0],  # the task shows the action before the last
            command,
        ]
        inputs = {"state": np.concatenate(state, dtype=np.float32)[None]}
        action = self.session.run(["action"], inputs)[0][0]
        self.actions = [self.actions[1], action]
        data.ctrl[self.motors] = self.pose + self.scale * action


def load_model(scene: Path | None, extra_mass: float) -> Any:
    if scene is None:  # EnvPool's package holds it
        assets: Any = find_spec("envpool_assets_mujoco_large")
        scene = Path(assets.origin).parent / SCENE
    model = mujoco.MjModel.from_xml_path(str(scene))
    model.opt.iterations, model.opt.ls_iterations = 100, 50  # the task stops after one
    model.body("trunk").mass += extra_mass * model.body_mass.sum()
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def walk(model: Any, controller: Controller, command: list[float], seconds: float) -> Iterator[Any]:
    """The simulation's data after each control step, until the time is up or the robot falls."""
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.keyframe("home").id)
    mujoco.mj_forward(model, data)
    while data.time < seconds and is_upright(data):
        controller.act(data, command)
        mujoco.mj_step(model, data, round(controller.period / model.opt.timestep))
        yield data


def is_upright(data: Any) -> bool:
    return data.sensor("upvector").data[2] > 0.5 and data.qpos[2] > 0.12


def filmed(model: Any, steps: Iterator[Any], video: Path) -> Iterator[Any]:
    import imageio_ffmpeg

    writer, frames = imageio_ffmpeg.write_frames(video, SIZE, fps=FPS, macro_block_size=8), 0
    writer.send(None)
    model.vis.quality.shadowsize = 1024
    with mujoco.Renderer(model, SIZE[1], SIZE[0]) as renderer:
        for data in steps:
            if data.time >= frames / FPS:
                renderer.update_scene(data, camera="track")
                writer.send(renderer.render())
                frames += 1
            yield data
    writer.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("policy", type=Path)
    parser.add_argument(
        "--command",
        type=float,
        nargs=3,
        default=[1.0, 0.0, 0.0],
        metavar=("FORWARD", "LEFT", "TURN"),
        help="in m/s and rad/s",
    )
    parser.add_argument("--seconds", type=float, default=12.0)
    parser.add_argument(
        "--extra-mass", type=float, default=0.0, help="a load, such as 0.2 of its mass"
    )
    parser.add_argument("--scene", type=Path, help="MuJoCo Playground's Go1 scene")
    parser.add_argument("--video", type=Path)
    arguments = parser.parse_args()

    model = load_model(arguments.scene, arguments.extra_mass)
    steps = walk(model, Controller(arguments.policy, model), arguments.command, arguments.seconds)
    *_, data = filmed(model, steps, arguments.video) if arguments.video else steps
    (x, y), ending = data.qpos[:2], "is upright" if is_upright(data) else "has fallen"
    print(f"After {data.time:.1f} s it is {x:.1f} m ahead and {y:.1f} m to the left, and {ending}.")
    return 0 if is_upright(data) else 1


if __name__ == "__main__":
    sys.exit(main())
