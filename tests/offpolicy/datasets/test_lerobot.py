import json
import shutil
from pathlib import Path

import av
import gymnasium as gym
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from offpolicy import ConfigError, ReplayBuffer
from tests.helpers import small_run
from tests.robots import COLOURS, LIMIT, Arm, episodes, expert, picture

WRITTEN = Path(__file__).parent / "lerobot"


@pytest.fixture(params=["v2.1", "v3.0"])
def dataset(request):
    return Path(shutil.copytree(WRITTEN / request.param, "dataset"))


def read(*settings, make_env=Arm):
    small_run("demos.path=dataset", "train.total_steps=1", *settings, make_env=make_env)
    return ReplayBuffer.load("run/checkpoints/demonstrations.npz")[:]


def rewrite(dataset, change):
    for path in dataset.glob("data/*/*.parquet"):
        parquet.write_table(change(parquet.read_table(path)), path)


def without(dataset, *names):
    rewrite(dataset, lambda table: table.drop_columns(list(names)))
    edit_info(dataset, lambda info: [info["features"].pop(name) for name in names])


def edit_info(dataset, change):
    change(info := json.loads((dataset / "meta/info.json").read_text()))
    (dataset / "meta/info.json").write_text(json.dumps(info))


def reencode(dataset, change):
    """`change` gets and gives each frame with its time in tenths of a second."""
    for path in dataset.rglob("*.mp4"):
        with av.open(str(path)) as file:
            frames = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
        with av.open(str(path), "w") as file:
            stream = file.add_stream("mpeg4", 10, width=64, height=64)
            for time, pixels in change(list(enumerate(frames))):
                frame = av.VideoFrame.from_ndarray(pixels)
                frame.pts = time
                file.mux(stream.encode(frame))
            file.mux(stream.encode())


def test_its_rows_are_the_steps_that_were_recorded(dataset):
    rows = read()
    recorded = [*episodes(3), *episodes(1, lambda obs: 0 * expert(obs))]
    positions = np.concatenate([[x["agent_pos"] for x in one[0][:-1]] for one in recorded])[:-1]
    assert rows["obs"]["agent_pos"].numpy() == pytest.approx(positions)
    assert rows["actions"].numpy() == pytest.approx(
        np.concatenate([x[1] for x in recorded])[:-1] / 2
    )
    for camera in COLOURS:
        wanted = np.array([picture(position, camera) for (position,) in positions], float)
        errors = abs(rows["obs"][f"pixels.{camera}"].numpy() - wanted).mean((1, 2, 3))
        assert errors.max() < 3
    # The time-out is `done` too, but bootstraps.
    assert rows["dones"].tolist() == rows["rewards"].tolist() and rows["rewards"].sum() == 3
    assert not rows["dones"][-(LIMIT - 1) :].any()


def test_features_are_named_and_joined_and_pictures_take_the_envs_form(dataset):
    def other_form():
        space = gym.spaces.Dict(
            joints=gym.spaces.Box(-99, 99, (3,)), eye=gym.spaces.Box(0, 255, (3, 16, 16), np.uint8)
        )

        def observe(obs):
            return {
                "joints": obs["agent_pos"].repeat(3),
                "eye": obs["pixels"]["wrist"].transpose(2, 0, 1),
            }

        return gym.wrappers.TransformObservation(Arm(), observe, space)

    with pytest.raises(ConfigError, match=r"no feature for the env's eye.*demos.keys.eye"):
        read(make_env=other_form)
    keys = "demos.keys={joints: [state, observation.joints], eye: images.wrist}"
    obs = read(keys, make_env=other_form)["obs"]
    assert obs["joints"][:, 1].equal(2 * obs["joints"][:, 0])
    wanted = picture(obs["joints"][0, 0].item(), "wrist").transpose(2, 0, 1)
    assert abs(obs["eye"][0].numpy() - wanted.astype(float)).mean() < 2


@pytest.mark.slow
def test_a_set_for_imitation_needs_its_reward_named(dataset):
    without(dataset, "next.reward", "next.done")
    with pytest.raises(ConfigError, match=r"demos.reward=last_step"):
        read()
    rows = read("demos.reward=last_step")
    assert rows["rewards"].sum() == rows["dones"].sum() == 4


def test_with_dense_rewards_done_does_not_say_how_an_episode_ended(dataset):
    def dense(table):
        rewards = pa.array(np.full(len(table), -1.0, np.float32))
        return table.drop_columns(["next.reward"]).append_column("next.reward", rewards)

    rewrite(dataset, dense)
    with pytest.raises(ConfigError, match=r"demos.endings"):
        read("env.single_instance=true")


FAULTS = {
    "is missing": lambda dataset: [path.unlink() for path in dataset.rglob("*.mp4")],
    "ends after": lambda dataset: reencode(dataset, lambda frames: frames[:-2]),
    "out of step": lambda dataset: reencode(
        dataset, lambda frames: [(2 * t, x) for t, x in frames]
    ),
    "cannot be decoded": lambda dataset: [x.write_bytes(b"LFS") for x in dataset.rglob("*.mp4")],
    "but is listed with": lambda dataset: rewrite(dataset, lambda table: table.slice(1)),
    "parquet is missing": lambda dataset: shutil.rmtree(dataset / "data"),
    "episodes of 9": lambda dataset: edit_info(dataset, lambda x: x.update(total_episodes=9)),
    "meta folder is damaged": lambda dataset: (dataset / "meta/info.json").write_text("{"),
    "leads out of its folder": lambda dataset: edit_info(
        dataset, lambda x: x.update(data_path="../x")
    ),
    "convert it": lambda dataset: edit_info(dataset, lambda x: x.update(codebase_version="v1.6")),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_damaged_dataset_is_named_before_the_robot_moves(dataset, message):
    FAULTS[message](dataset)
    diary = Path("diary").absolute()
    with pytest.raises(ConfigError, match=f"demos.path: dataset.*{message}"):
        read("env.control_hz=10", make_env=lambda: Arm(diary))
    assert diary.read_text() == "close []\n"


def test_another_frame_rate_than_the_robots_is_refused(dataset):
    with pytest.raises(ConfigError, match=r"10 frames a second.*env.control_hz=10"):
        read("env.control_hz=20")
