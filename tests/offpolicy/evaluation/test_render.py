import ctypes.util
import io
import json
import os
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from offpolicy import ConfigError
from offpolicy.commands.main import main
from offpolicy.evaluation import video
from tests.envs import Scripted
from tests.helpers import small_run, small_words

pytestmark = pytest.mark.slow
NO_EGL = pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="no EGL")


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)


def mp4_frames(path):
    reader = imageio_ffmpeg.read_frames(path)
    width, height = next(reader)["size"]
    return [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader]


@pytest.mark.parametrize("env", ["Pendulum-v1", pytest.param("HalfCheetah-v5", marks=NO_EGL)])
def test_eval_films_its_episodes(env, capfd):
    small_run(f"env.id={env}", "env.max_episode_steps=6")
    assert main(["eval", "run", "--video", "a.mp4", "--episodes", "2", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["episodes"] == 2
    frames = mp4_frames("a.mp4")
    assert len(frames) == 12
    assert frames[0].std() > 10
    assert (frames[0] != frames[5]).any()


def test_a_gif_holds_the_first_episode():
    small_run("env.max_episode_steps=6")
    assert main(["eval", "run", "--video", "a.gif"]) == 0
    shown = [frame.info["duration"] for frame in ImageSequence.Iterator(Image.open("a.gif"))]
    assert len(shown) > 1
    assert sum(shown) == pytest.approx(6 * 1000 / 30, abs=25)


def test_odd_sides_are_padded_and_a_failure_leaves_no_file():
    def frames(fail):
        yield np.zeros((5, 7, 3), np.uint8), 10
        if fail:
            raise KeyError

    video.write(Path("a.mp4"), frames(False))
    assert mp4_frames("a.mp4")[0].shape == (6, 8, 3)
    with pytest.raises(KeyError):
        video.write(Path("b.mp4"), frames(True))
    assert os.listdir() == ["a.mp4"]


def test_tensorboard_gets_clips_and_the_settings():
    small_run("eval={video: true, episodes: 1, every: 100}", "env.max_episode_steps=9", "seed=3")
    events = EventAccumulator("run").Reload()
    clips = events.Images("eval/video")
    assert [clip.step for clip in clips] == [100, 150]
    assert Image.open(io.BytesIO(clips[0].encoded_image_string)).n_frames in (
        4,
        5,
    )  # equal ones merge
    (content,) = events.PluginTagToContent("hparams").values()
    row = parse_session_start_info_plugin_data(content).hparams
    assert (row["seed"].number_value, row["algo.hidden"].string_value) == (3, "[16,16]")


def test_an_env_that_cannot_render_is_refused_before_any_work(capfd):
    with pytest.raises(ConfigError, match=r"cannot be filmed.*render_mode"):
        small_run("env.id=tests.envs:Counter-v0", "eval={video: true, episodes: 1}")
    assert os.listdir() == []
    small_run("env.id=tests.envs:Counter-v0")
    capfd.readouterr()
    assert main(["eval", "run", "--video", "a.gif"]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert "cannot be filmed" in line
    assert main(["eval", "run", "--video", "a.avi"]) == 2
    assert os.listdir() == ["run"]


@pytest.mark.parametrize(
    ("module", "extra", "words"),
    [
        ("PIL", "video", ["eval", "run", "--video", "a.gif"]),
        ("onnxruntime", "onnx", ["export", "run", "a.onnx"]),
        ("matplotlib", "report", ["report", "run"]),
        ("wandb", "wandb", ["train", *small_words("log.trackers=wandb")]),
        ("ray", "ray", ["train", *small_words("collectors={backend: ray, count: 1}")]),
    ],
)
def test_a_missing_extra_gives_its_install_command(module, extra, words, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, module, None)
    assert main(words) == 2
    assert f"pip install '.[{extra}]'" in capsys.readouterr().err


class Shown(Scripted):
    def __init__(self, render_mode=None):
        super().__init__(lambda _: {"reward": float(render_mode == "human")})
        self.render_mode = render_mode


def test_render_plays_in_the_envs_own_window(monkeypatch, capsys):
    small_run("env.id=tests.offpolicy.evaluation.test_render:Shown", "env.num_envs=2")
    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
    assert main(["eval", "run", "--render"]) == 2
    assert "needs a display" in capsys.readouterr().err
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert main(["eval", "run", "--render", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] == 10
    assert main(["eval", "run", "--render", "env.id=tests.envs:Scripted"]) == 2
