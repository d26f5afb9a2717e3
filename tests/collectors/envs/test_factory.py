import ctypes.util
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from offpolicy import ConfigError
from offpolicy.commands.main import main
from tests.envs import BatchedCounter, Counter, OnAPort, Scripted
from tests.helpers import Command, small_run, small_words, stored_replay


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ("collectors.count=0", 4),
        pytest.param("collectors.count=2", 8, marks=pytest.mark.slow),
        pytest.param("env={vectorization: shmem, workers: 2}", 4, marks=pytest.mark.slow),
    ],
)
def test_each_env_gets_an_index_and_a_seed_of_its_own(settings, count):
    def built(*more):
        Path("built").unlink(missing_ok=True)
        own = "env={index_kwarg: rank, seed_kwarg: start, num_envs: 2}"
        small_run(own, settings, "eval.episodes=2", *more, make_env=OnAPort)
        return dict(
            sorted(tuple(map(int, line.split())) for line in Path("built").read_text().splitlines())
        )

    first, resumed = built(), built("resume=true", "train.total_steps=160")
    assert list(first) == list(resumed) == list(range(count))
    assert len({*first.values(), *resumed.values()}) == count + count // 2  # evaluation's stay
    if count == 4:
        assert built("run_dir=again") == first


def test_an_argument_that_is_set_twice_or_is_unknown_is_refused():
    with pytest.raises(ConfigError, match="another setting gives a value too"):
        small_run("env.index_kwarg=g", "env.kwargs.g=1")
    with pytest.raises(ConfigError, match=r"env\.index_kwarg or env\.wrappers is wrong.*rank"):
        small_run("env.index_kwarg=rank")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (Scripted, "env.num_envs=2"),
        (Scripted, "eval.episodes=1"),
        (BatchedCounter, "env={vectorization: native, autoreset: same_step}"),
    ],
)
def test_one_object_cannot_be_two_envs(kind, settings):
    env, more = kind(), ["eval.episodes=1"] * (kind is BatchedCounter)
    with pytest.raises(ConfigError, match="returned one object twice"):
        small_run(settings, *more, make_env=lambda: env)
    if kind is Scripted:
        assert small_run(
            "env.single_instance=true", "eval.episodes=1", make_env=lambda: env
        ).updates


def test_env_id_may_name_a_function(monkeypatch):
    Path("my_factory.py").write_text(
        "from tests.envs import Counter\ndef build(size): return Counter(length=size)"
    )
    monkeypatch.setattr(sys, "path", list(sys.path))
    small_run("env.id=my_factory:build", "env.kwargs.size=4")
    assert stored_replay()[:4]["dones"].tolist() == [0, 0, 0, 1]
    assert main(["resume", "run", "train.total_steps=160"]) == 0
    with pytest.raises(ConfigError, match="has no bild; did you mean build"):
        small_run("env.id=my_factory:bild")


@pytest.mark.slow
@pytest.mark.skipif(not ctypes.util.find_library("EGL"), reason="no EGL")
def test_mujoco_renders_observations_without_a_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    pixels = (
        "env.kwargs={render_mode: rgb_array, width: 16, height: 16}",
        "env.wrappers=AddRenderObservation",
    )
    words = small_words("env.id=InvertedPendulum-v5", *pixels, "train.total_steps=5")
    with Command("train", *words) as command:
        assert command.finish() == 0, command.stderr
    assert stored_replay()[:]["obs"].float().std() > 5


def test_a_robotics_task_that_needs_an_older_mujoco_names_it(monkeypatch):
    names = {}
    exec(compile("def make(): raise AssertionError", "gymnasium_robotics/utils.py", "exec"), names)
    monkeypatch.setitem(sys.modules, "mujoco", SimpleNamespace(__version__="4.2.0"))
    with pytest.raises(ConfigError, match=r"MuJoCo 4\.2\.0. Install mujoco==3\.3\.7"):
        small_run(make_env=names["make"])


def foreign_env():
    return SimpleNamespace(step=None, length=4)


def adapter(foreign):
    env = Counter(length=foreign.length)
    env.metadata = None  # as robosuite's has
    return env


def test_the_first_wrapper_may_adapt_an_env_of_another_library():
    here = "tests.collectors.envs.test_factory"
    with pytest.raises(ConfigError, match=r"not a gymnasium\.Env"):
        small_run(f"env.id={here}:foreign_env")
    small_run(
        f"env.id={here}:foreign_env", f"env.wrappers={here}:adapter", "env.max_episode_steps=3"
    )
    assert stored_replay()[:3]["truncated"].tolist() == [0, 0, 1]
