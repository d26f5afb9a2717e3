from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

from offpolicy import ConfigError, load_policy
from offpolicy.commands.main import main
from tests.envs import Sampled, Scripted
from tests.helpers import Command, checkpoint, resume, small_run, small_words, stored_replay

CAMERAS = spaces.Dict(
    front=spaces.Box(0, 255, (12, 12, 3), np.uint8),
    wrist=spaces.Box(0, 255, (3, 8, 8), np.uint8),
    depth=spaces.Box(500, 1500, (8, 10, 1), np.uint16),
    joints=spaces.Box(-1, 1, (4,)),
    secret=spaces.Box(-1, 1, (2,)),
)


class Painted(Scripted):
    """Its left half is as bright as ten times the frame's number."""

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode, self.pictures = render_mode, 0

    def render(self):
        self.pictures += 1
        return np.tile(np.uint8([10 * self.t] * 20 + [0] * 20)[:, None], (24, 1, 3))


def test_pixels_renders_only_the_frames_that_a_repeat_reads():
    env = Painted()
    sizes = ["env.pixels=8", "env.action_repeat=4", "train.total_steps=6"]
    small_run("env.id=null", *sizes, make_env=lambda: env)
    rows = stored_replay()[:]
    assert rows["next_obs"].shape == (6, 8, 8, 3)
    assert rows["next_obs"][:, 0, 3, 0].tolist() == [40, 80, 100] * 2
    assert not rows["next_obs"][:, :, 4:].any()
    assert env.pictures == 8


@pytest.mark.slow
def test_with_keys_the_critics_may_see_the_state_beside_the_picture():
    small_run(
        "env.id=null", "pixels", "env.actor_keys=pixels", *small_words()[4:], make_env=Painted
    )
    row = stored_replay()[1]
    assert row["obs"].keys() == {"pixels", "history_actions"}
    assert row["critic"]["state"][:, 0].tolist() == [
        0,
        0,
        4,
    ]  # the preset holds an action for 4 frames


@pytest.mark.slow
def test_a_window_shows_the_policys_picture_enlarged(monkeypatch):
    import pygame

    def note_window():
        shown.append(pygame.surfarray.array3d(pygame.display.get_surface()))

    shown = []
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(pygame.display, "flip", note_window)
    painted = "env.id=tests.offpolicy.training.test_images:Painted"
    small_run(painted, "env.pixels=8", "train.total_steps=6")
    assert main(["eval", "run", "--render", "--episodes", "1"]) == 0
    assert shown[0].shape == (240, 240, 3)
    assert [window[119, 0, 0] for window in shown[:3]] == [0, 10, 20]


@pytest.mark.slow
def test_mujoco_renders_with_no_display_and_no_setting(monkeypatch):
    for name in ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    hopper = "env.id=mujoco:Hopper-v5"  # imports MuJoCo before any env is built, as shimmy does
    words = small_words(hopper, "env.num_envs=2", "eval.episodes=1", "eval.video=true")
    with Command("train", "pixels", *words, "eval.max_steps=8") as command:
        assert command.finish() == 0, command.stderr
    frames = stored_replay()[:]["next_obs"]["obs"].float()
    assert frames.shape[1:] == (3, 32, 32, 3)
    assert frames.std() > 10
    assert frames.diff(dim=1)[:, -1].flatten(1).any(1).float().mean() > 0.9
    with Command("eval", "run", "--episodes", "1", "--video", "hop.gif") as command:
        assert command.finish() == 0, command.stderr
    assert Image.open("hop.gif").n_frames > 1


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_several_cameras_and_depth_train_beside_a_state_and_resume(algo):
    make_env = partial(Sampled, CAMERAS)
    keys = ["env.image_keys=depth", "env.actor_keys=front,wrist,depth,joints", "env.history=2"]
    sizes = ["env.id=null", "algo.shared_encoder=true", "train.total_steps=104"]
    small_run(algo, *keys, *sizes, make_env=make_env)
    assert resume("train.total_steps=108", make_env=make_env).updates == 8
    assert stored_replay()[0]["obs"]["depth"].numpy().dtype == np.uint16
    statistics = checkpoint()["policy"]["inputs.image_normalizers.0.mean"]
    assert statistics.tolist() == pytest.approx([1000, 1000], rel=0.05)
    assert load_policy("run")(CAMERAS.sample()).shape == (2,)


def test_bytes_are_standardised_on_request():
    make_env = partial(Sampled, spaces.Box(0, 255, (8, 8, 3), np.uint8))
    words = ["env.id=null", "algo.normalize_images=true", "train.total_steps=102"]
    small_run(*words, make_env=make_env)
    frames, policy = stored_replay()[:]["obs"].float(), checkpoint()["policy"]
    mean, scale = (policy[f"inputs.image_normalizers.0.{name}"] for name in ("mean", "scale"))
    assert mean.tolist() == pytest.approx(frames.mean((0, 1, 2)).tolist(), rel=0.01)
    assert (1 / scale).tolist() == pytest.approx(frames.std((0, 1, 2)).tolist(), rel=0.01)


def test_a_float_image_brings_a_hint_until_it_is_named(capsys):
    make_env = partial(Sampled, spaces.Box(0, 9, (16, 16, 1)))
    for keys, kind in (("[]", "vector"), ("obs", "image")):
        words = [f"env.image_keys={keys}", f"run_dir={kind}", "train.total_steps=102"]
        small_run("env.id=null", *words, make_env=make_env)
        assert checkpoint(kind)["spaces"]["actor"][0]["kind"] == kind
        assert ("add obs to env.image_keys" in capsys.readouterr().err) == (kind == "vector")


@pytest.mark.parametrize(
    ("overrides", "make_env", "message"),
    [
        ("env.image_keys=joints", partial(Sampled, CAMERAS), "'joints', which is no image"),
        ("env.image_keys=dpeth", partial(Sampled, CAMERAS), "'dpeth', but the observation has"),
        ("env.image_keys=depth", Scripted, "is called 'obs'"),
        ("env.pixels=16", Scripted, "cannot render.*render_mode='rgb_array'"),
        ("env.pixels=4", Painted, "at least 8"),
        ("env.pixels=16 env.vectorization=native", Painted, "its own cameras"),
        (
            "algo.shared_encoder=true env.critic_keys=joints",
            partial(Sampled, CAMERAS),
            "shared_encoder=false",
        ),
    ],
)
def test_bad_settings_are_named_before_training(overrides, make_env, message):
    with pytest.raises(ConfigError, match=message):
        small_run("env.id=null", *overrides.split(), make_env=make_env)
