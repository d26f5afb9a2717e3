import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

from examples import go1_in_mujoco
from offpolicy import TrainingError, load_policy
from offpolicy.commands.main import main
from offpolicy.deploy import onnx_file
from offpolicy.deploy.exported import Exported
from tests.envs import NESTED, OBSERVATION_SPACES, Sampled
from tests.helpers import small_run
from tests.learners.common import make_learner

pytestmark = pytest.mark.slow


def test_the_file_takes_raw_observations_and_gives_env_units(capsys):
    env = {"id": "tests.envs:Counter-v0", "kwargs": {"low": 0, "high": 10, "length": 40}}
    small_run(
        {"env": env},
        "fast",
        "env.wrappers=[RecordEpisodeStatistics]",
        "train.learning_starts=100",
        "algo.batch_size=16",
    )
    assert main(["export", "run", "policy.onnx"]) == 0
    assert "leaves out these wrappers" in capsys.readouterr().err
    assert sorted(path.name for path in Path().iterdir()) == ["policy.onnx", "run"]
    assert b".py" not in Path("policy.onnx").read_bytes()
    session = onnxruntime.InferenceSession("policy.onnx")
    facts = session.get_modelmeta().custom_metadata_map
    assert json.loads(facts["offpolicy.wrappers_left_out"]) == ["RecordEpisodeStatistics"]
    for count in (1, 7):
        obs = np.linspace(0, 40, count, dtype=np.float32)[:, None]
        (actions,) = session.run(["action"], {"obs": obs})
        np.testing.assert_allclose(actions, load_policy("run")(obs), atol=1e-5, rtol=0)
    assert actions.std() > 1e-3
    assert main(["export", "run", "policy.onnx"]) == 2
    assert "exists" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("observation", "actions", "names"),
    [
        (NESTED, spaces.Discrete(3, start=5), ["a", "b.c", "b.d.0", "b.d.1"]),
        (
            spaces.Dict(action=spaces.Box(-1, 1, (2,)), img=OBSERVATION_SPACES["channels last"]),
            spaces.Box(-3, 5, (2, 2)),
            ["obs.action", "img"],
        ),
    ],
)
def test_each_key_is_a_named_input(observation, actions, names):
    small_run("env.id=null", make_env=lambda: Sampled(observation, actions))
    assert main(["export", "run", "policy.onnx"]) == 0
    session = onnxruntime.InferenceSession("policy.onnx")
    assert [one.name for one in session.get_inputs()] == names
    assert session.get_outputs()[0].shape == ["batch", *actions.shape]


def test_the_check_refuses_a_file_that_differs():
    learner = make_learner("td3")
    model = onnx_file.export(exported := Exported(learner.policy(), learner.spaces), {}, {})
    assert onnx_file.check(model, exported) < 1e-6
    learner.actor.mlp.layers[-1].bias.data += 1e-4
    with pytest.raises(TrainingError, match="differ"):
        onnx_file.check(model, exported)


def test_predict_takes_what_stable_baselines_passes():
    small_run()
    policy, obs = load_policy("run"), np.ones((2, 3))
    actions, state = policy.predict(obs, state=None, episode_start=np.ones(2), deterministic=True)
    assert state is None
    np.testing.assert_array_equal(actions, policy(obs))
    assert (policy.predict(obs, deterministic=False)[0] != actions).all()


def metadata():
    return onnxruntime.InferenceSession("policy.onnx").get_modelmeta().custom_metadata_map


def test_a_go1s_file_has_all_that_the_example_needs_to_control_it(monkeypatch, capsys):
    go1 = "env={id: Go1JoystickFlatTerrain-v1, library: envpool, kwargs: {kp: 40.0}}"
    small_run(go1, "algo.spread=0.1", "train.total_steps=20")
    assert main(["export", "run", "policy.onnx", "--metadata", "robot=go1", "note=a=b"]) == 0
    found = metadata()
    assert (found.pop("robot"), found.pop("note")) == ("go1", "a=b")
    facts = {key.removeprefix("offpolicy."): json.loads(value) for key, value in found.items()}
    assert (facts["format_version"], facts["control_period"]) == (3, 0.02)
    assert facts["joint_names"][2:4] == ["FR_calf_joint", "FL_hip_joint"]
    assert facts["default_pose"][:4] == [0.1, 0.9, -1.8, -0.1]
    assert [facts[name] for name in ("stiffness", "damping", "action_scale")] == [
        [value] * 12 for value in (40, 0.5, 0.5)
    ]
    monkeypatch.setattr("sys.argv", ["example", "policy.onnx", "--seconds", "1"])
    assert go1_in_mujoco.main() == 0
    assert "0.0 m ahead" in capsys.readouterr().out.replace("-0.0", "0.0")


def test_a_gymnasium_robots_file_has_its_joints_and_the_period_of_a_decision():
    small_run("env.id=Hopper-v5", "env.action_repeat=2", "train.total_steps=20")
    assert main(["export", "run", "policy.onnx"]) == 0
    assert json.loads(metadata()["offpolicy.control_period"]) == pytest.approx(0.016)
    assert json.loads(metadata()["offpolicy.joint_names"]) == [
        "thigh_joint",
        "leg_joint",
        "foot_joint",
    ]
    assert "offpolicy.stiffness" not in metadata()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("robot", "key=value"),
        ("=1", "key=value"),
        ("a=1 a=2", "twice"),
        ("offpolicy.env=1", "ours"),
    ],
)
def test_bad_metadata_is_named_before_the_run_is_opened(words, message, capsys):
    assert main(["export", "no-such-run", "policy.onnx", "--metadata", *words.split()]) == 2
    assert message in capsys.readouterr().err
