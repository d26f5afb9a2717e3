import sys
from importlib import import_module
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from collectors.envs.simulators.libraries import LIBRARIES, build_task
from collectors.errors import UnusableEnvError
from offpolicy import ConfigError, load_policy
from offpolicy.collection.env_setup import EnvSetup
from offpolicy.commands.main import main
from offpolicy.config.loading import load
from offpolicy.config.schema import SETTINGS, union_members
from tests.helpers import ROOT, records, resume, small_run, small_words, stored_replay
from tests.stand_ins.counting import FALL, LIMIT, true_rows
from tests.stand_ins.replaying import noted_calls

SITE = ROOT / "tests" / "stand_ins" / "site"
BOUNDS = ("env.action_low=-1", "env.action_high=1")
TASKS = {
    "envpool": ("env.id=Counting-v1",),
    "maniskill": ("env.id=PickCounting-v1", "env.kwargs.outcome=fail"),
    "isaaclab": ("env.id=Isaac-Counting-v0", *BOUNDS),
    "mjlab": ("env.id=Mjlab-Counting", *BOUNDS),
    "playground": ("env.id=Counting",),
}
GROUPS = {
    "isaaclab": {"actor": "policy", "critic": "critic"},
    "mjlab": {"actor": "actor", "critic": "critic"},
    "playground": {"actor": "state", "critic": "privileged_state"},
}
FIGURES = {"envpool": "speed", "maniskill": "reach", "playground": "reward/alive"}


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    """Each test imports them and their adapters anew, as a new process would."""
    names = {path.stem for path in SITE.iterdir()}
    adapters = {f"collectors.envs.simulators.{library}" for library in LIBRARIES}

    def take_modules():
        ours = [name for name in sys.modules if name.split(".")[0] in names or name in adapters]
        return {name: sys.modules.pop(name) for name in ours}

    real, registered = take_modules(), set(gym.registry)
    monkeypatch.syspath_prepend(SITE)
    yield
    take_modules()
    sys.modules.update(real)
    for name in gym.registry.keys() - registered:
        del gym.registry[name]


@pytest.fixture
def maniskill_on_a_gpu(monkeypatch):
    adapter = import_module("collectors.envs.simulators.maniskill")
    monkeypatch.setattr(adapter, "_has_gpu", lambda: True)


def words(library):
    return (f"env.library={library}", *TASKS[library], "env.num_envs=4")


def test_the_config_offers_every_library_and_each_has_a_stand_in():
    (kind,) = union_members(SETTINGS["env.library"].type)
    assert kind.__args__ == ("gymnasium", *LIBRARIES) == ("gymnasium", *TASKS)


@pytest.mark.parametrize("library", TASKS)
def test_three_keys_store_true_rows_and_log_the_librarys_figures(
    library, maniskill_on_a_gpu, capsys
):
    small_run(*words(library), "eval.episodes=2", "env.vectorization=shmem")
    rows = true_rows(**GROUPS.get(library, {}))
    assert "warning" not in capsys.readouterr().err.partition("learning took")[0]
    assert len(rows["rewards"]) >= 150
    assert records()[-1][f"env/{FIGURES.get(library, 'Episode_Reward/alive')}"] == 2
    assert FALL <= records()[-1]["eval/mean_ep_length"] <= LIMIT
    if actor := GROUPS.get(library, {}).get("actor"):
        assert list(rows["obs"]) == [actor]
        assert load_policy("run")({actor: [0.0, 1.0, 0.5]}).shape == (2,)


@pytest.mark.slow
@pytest.mark.parametrize("library", TASKS)
def test_the_seed_and_the_time_limit_arrive(library, maniskill_on_a_gpu):
    def starts(seed, run_dir):
        settings = (f"seed={seed}", f"run_dir={run_dir}", "train.total_steps=40")
        small_run(*words(library), *settings, "env.max_episode_steps=7")
        obs, actor = stored_replay(run_dir)[:]["obs"], GROUPS.get(library, {}).get("actor")
        return set((obs[actor] if actor else obs)[:, 2].tolist())

    first = starts(1, "run")
    true_rows(limit=7, **GROUPS.get(library, {}))
    assert first == starts(1, "again")
    assert not first & starts(2, "other")


@pytest.mark.parametrize(
    "memory",
    [
        "observations.policy.history_length=3",
        "observations.policy.camera.params.frame_stack=2",
        "frame_stack=2",
    ],
)
def test_isaac_lab_without_a_true_final_observation_drops_time_outs(memory):
    small_run(*words("isaaclab"), f"env.kwargs.{memory}", "algo.n_step=3", "eval.episodes=2")
    true_rows(final_obs=False, **GROUPS["isaaclab"])
    assert records()[-1]["eval/mean_ep_length"] == (FALL + LIMIT) / 2


@pytest.mark.slow
def test_isaac_lab_is_launched_only_in_the_collector():
    small_run(*words("isaaclab"), "collectors.count=1", "eval.episodes=4", "eval.every=50")
    assert "isaaclab.app" not in sys.modules
    true_rows(**GROUPS["isaaclab"])
    assert [record["eval/mean_ep_length"] for record in records()] == [(FALL + LIMIT) / 2] * 3


@pytest.mark.slow
def test_a_collector_that_dies_in_a_borrowed_evaluation_is_replaced_and_plays_it():
    more = ("collectors.count=1", "collectors.restarts=1", "eval.episodes=4")
    small_run(*words("isaaclab"), *more, "env.kwargs.dies_in_second_reset=true")
    assert Path("died").exists()
    assert records()[-1]["eval/mean_ep_length"] == (FALL + LIMIT) / 2


@pytest.mark.slow
def test_isaac_lab_resumes_and_is_tried_and_played(capsys):
    small_run(*words("isaaclab"))
    with pytest.raises(ConfigError, match=r"env\.library was 'isaaclab'"):
        resume("env.library=mjlab")
    resume("train.total_steps=200")
    true_rows(**GROUPS["isaaclab"])
    assert main(["eval", "run", "--episodes", "2"]) == 0
    assert main(["doctor", *small_words(*words("isaaclab"), "run_dir=other")]) == 0
    assert "length 4, 2 episodes" in (shown := capsys.readouterr().out)
    assert "ready to train" in shown


def test_a_second_isaac_lab_in_one_process_is_refused():
    first = build_task("isaaclab", "Isaac-Counting-v0", 2, seed=0)
    with pytest.raises(UnusableEnvError, match="one simulation in a process"):
        build_task("isaaclab", "Isaac-Counting-v0", 2, seed=0)
    first.close()


@pytest.mark.parametrize("library", ["isaaclab", "mjlab"])
def test_a_finite_horizon_is_not_bootstrapped(library):
    small_run(*words(library), "env.kwargs.is_finite_horizon=true")
    rows = stored_replay()[:]
    assert not rows["truncated"].any()
    assert set(rows["rewards"][rows["dones"] == 1].tolist()) == {FALL, LIMIT}


def test_maniskills_successes_keep_bootstrapping_and_are_logged(maniskill_on_a_gpu):
    small_run(*words("maniskill"), "env.kwargs.outcome=success", "eval.episodes=4")
    true_rows(falls_end=False)
    assert records()[-1]["rollout/success_rate"] == records()[-1]["eval/success_rate"] == 0.5


def test_maniskills_own_registration_works_on_the_generic_path():
    native = ("env.vectorization=native", "env.autoreset=disabled", "env.num_envs=4")
    small_run("env.id=mani_skill.envs:PickCounting-v1", *native)
    true_rows()


def test_maniskills_objects_follow_the_seed():
    assert build_task("maniskill", "PickCounting-v1", 1, seed=7).env.unwrapped.objects_seed == 7


@pytest.mark.parametrize(
    ("envs", "more", "size"),
    [(8, {}, 24 * 1024), (4096, {}, 24 * 4096), (4096, {"naconmax": 9}, 9)],
)
def test_playground_has_room_for_all_contacts_and_full_precision(envs, more, size, monkeypatch):
    loads = noted_calls(monkeypatch, import_module("mujoco_playground").registry, "load")
    build_task("playground", "Counting", envs, seed=0, **more)
    assert loads[0][1].naconmax == size
    assert import_module("jax").settings == {"jax_default_matmul_precision": "highest"}


@pytest.mark.slow
def test_a_simulators_step_count_is_the_runs_in_evaluations_and_after_a_resume(monkeypatch):
    adapter = import_module("collectors.envs.simulators.mjlab").Mjlab
    counts = noted_calls(monkeypatch, adapter, "set_step_count")
    small_run(*words("mjlab"), "train.total_steps=160", "eval.episodes=1")
    assert (counts[-1][0].num_envs, counts[-1][1]) == (1, 40)
    resume("train.total_steps=200")
    assert 40 < records()[-1]["env/steps"] <= 50


@pytest.mark.slow
def test_a_group_that_nobody_sees_is_named(capsys):
    small_run(*words("mjlab"), "env.kwargs.groups.camera=true")
    assert (
        "neither the actor nor the critics see the observation's camera" in capsys.readouterr().err
    )
    small_run(
        *words("mjlab"), "env.kwargs.groups.camera=true", "run_dir=other", "env.actor_keys=camera"
    )
    rows = stored_replay("other")[:]
    assert (list(rows["obs"]), list(rows["critic"])) == (["camera"], ["critic"])


@pytest.mark.parametrize(
    ("library", "more", "message"),
    [
        *((one, "env.id=Countin", "no task of .* closest are .*Counting") for one in TASKS),
        ("envpool", "env.id=Alone-v1", "asks for 4 envs, but EnvPool built 1. Set env.num_envs=1"),
        ("envpool", "env.kwargs.batch_size=2", "not one for each env"),
        ("envpool", "env.kwargs.num_envs=2", "set env.num_envs instead"),
        ("envpool", "env.autoreset=same_step", "remove it"),
        ("maniskill", "env.kwargs.sim_backend=physx_cpu", "only one env on a CPU"),
        ("mjlab", "env.action_high=null", "unbounded .* try env.action_low=-1 env.action_high=1"),
        ("mjlab", "env.kwargs.sim.mujoco.timestap=1", "sim.mujoco.timestap .* are timestep"),
        ("playground", "env.kwargs.episode_len=1", "does not fit .*episode_len"),
        ("isaaclab", "eval.env_kwargs.decimation=1", "eval.background=true"),
        ("isaaclab", "eval.video=true", "cannot be filmed.*video_recorders"),
        ("isaaclab", "env.kwargs.launcher.first_start=true", "OMNI_KIT_ACCEPT_EULA"),
        ("isaaclab", "collectors.device=gpu", "must be auto, cpu"),
    ],
)
def test_bad_input_gets_one_message_before_training(library, more, message):
    with pytest.raises(ConfigError, match=message) as caught:
        small_run(*words(library), "eval.episodes=1", more)
    assert len(caught.value.problems) == 1
    assert not Path("run").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_collectors_device_that_is_not_there():
    with pytest.raises(ConfigError, match=r"collectors\.device is cuda, .* no GPU"):
        small_run(*words("mjlab"), "collectors.device=cuda")


def test_a_missing_library_and_an_unknown_version(monkeypatch, tmp_path):
    (tmp_path / "mjlab-2.1.dist-info").mkdir()
    (tmp_path / "mjlab-2.1.dist-info" / "METADATA").write_text("Name: mjlab\nVersion: 2.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConfigError, match=r"mjlab 2\.1 is installed.*pip install 'mjlab>=1.6,<2'"):
        small_run(*words("mjlab"))
    sys.path.remove(str(SITE))
    with pytest.raises(ConfigError, match="needs Isaac Lab, which is missing: pip install"):
        small_run(*words("isaaclab"))


@pytest.mark.parametrize(
    ("settings", "gpu"),
    [
        ("device=cuda:1", 1),
        ("device=cuda:1 collectors.device=cuda:2", 2),
        ("device=cuda:1 collectors.backend=ray eval.episodes=0", None),
        ("device=cpu", None),
    ],
)
@pytest.mark.parametrize("library", ["mjlab", "isaaclab"])
def test_a_simulator_goes_to_the_gpu_that_the_run_names(library, settings, gpu, monkeypatch):
    adapter, devices = import_module(f"collectors.envs.simulators.{library}"), []

    def note(*arguments, device=None, **_):
        devices.append(device or (*arguments, None)[1])
        raise InterruptedError

    monkeypatch.setattr(adapter, {"mjlab": "ManagerBasedRlEnv"}.get(library, "parse_env_cfg"), note)
    source = EnvSetup.of(load([*words(library), *settings.split()])).factory.source
    with pytest.raises(InterruptedError):
        source(num_envs=2, seed=0)
    assert (devices == [f"cuda:{gpu}"]) if gpu else (devices[0] in (None, "cpu", "cuda:0"))


def test_playground_resets_its_envs_about_once_for_each_episode(monkeypatch):
    resets = noted_calls(monkeypatch, import_module("mujoco_playground").Task, "reset")
    env, starts = build_task("playground", "Counting", 64, seed=0), []
    env.reset()
    for _ in range(100):
        obs, _, _, ended, _ = env.step(np.zeros((64, 2), np.float32))
        starts += obs["state"][ended, 2].tolist()
    assert len(set(starts)) == len(starts) > 0.65 * len(resets)
