"""What a release stored opens, whole, in every later one. Add to these tests; never edit one."""

import hashlib
import json
import shutil
from pathlib import Path

import onnxruntime
import pytest

from offpolicy import ReplayBuffer, load_policy, train
from offpolicy.commands.main import main
from tests.helpers import ROOT, checkpoint, records, resume, stored_replay
from tests.robots import Arm, timid

HERE = Path(__file__).parent
STORED = HERE / "format-1"
RUNS = json.loads((STORED / "expected-runs.json").read_text())


def test_no_stored_file_has_changed_or_lacks_its_checksum():
    """A new file's line is appended to the list, as `sha256sum` prints it from the root."""
    listed = dict(reversed(line.split()) for line in (HERE / "SHA256SUMS").read_text().splitlines())
    files = [
        path for path in HERE.glob("*-[0-9]*/**/*") if path.is_file() and path.suffix != ".pyc"
    ]
    files.append(ROOT / "offpolicy" / "storage" / "first_presets.json")
    assert listed == {
        str(path.relative_to(ROOT)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files
    }


def test_a_run_stored_in_format_1_still_opens_whole():
    shutil.copytree(STORED / "run", "run")
    expected = json.loads((STORED / "expected.json").read_text())
    for best in (False, True):
        action = load_policy("run", best=best)([0.6, 0.8, -1.0])
        assert action.tolist() == pytest.approx(expected[f"action, best={best}"], abs=1e-5)
    result = resume("train.total_steps=70")
    assert (result.env_steps, result.updates) == (70, 50)
    assert stored_replay()[:60]["rewards"].sum() == pytest.approx(expected["rewards"])
    assert [record["step"] for record in records()] == [20, 40, 60, 70]


def test_buffers_stored_in_format_1_still_open_whole():
    saved = ReplayBuffer.load(STORED / "buffer.npz", seed=0)
    rows = saved[:]
    assert rows["obs"]["image"][:, 0, 0].tolist() == rows["cost"].tolist() == [2, 3, 4, 5]
    assert [saved.episode_status(one) for one in saved.episode_ids()] == ["lost_start", "open"]
    assert rows["episode_data"]["task"].tolist() == [0, 7, 7, 7]
    assert sorted(set(saved.sample(200, beta=1)["weights"].tolist())) == [0.25, 1]
    live = ReplayBuffer(4, 3, 2, path=shutil.copy(STORED / "live.bin", "live.bin"))
    assert live[:]["rewards"].tolist() == [1, 2, 3]


def test_a_stored_run_with_a_recipes_parts_acts_and_resumes():
    shutil.copytree(STORED / "recipe-run", "run")
    assert load_policy("run")([1, 0, 2]) == pytest.approx([1.42926], abs=1e-5)
    assert resume("train.total_steps=80").updates == 15
    assert checkpoint()["learner"]["values.normalizer._extra_state"]["count"] == 80


@pytest.mark.parametrize("name", RUNS)
def test_stored_runs_act_as_they_did_and_their_own_command_goes_on(name):
    shutil.copytree(STORED / name, "run")
    expected, before = RUNS[name], checkpoint()
    obs = stored_replay()[::5]["obs"]
    for best in (False, True):
        actions = load_policy("run", best=best)(obs).ravel().tolist()
        assert actions == pytest.approx(expected[f"actions, best={best}"], abs=1e-5)
    words = [*expected["sources"].split(), "run_dir=run", "resume=true", "train.total_steps=60"]
    assert train(*words).updates == 2 * before["learner"]["_extra_state"]["updates"]
    assert stored_replay()[:40:5]["rewards"].sum() == pytest.approx(expected["rewards"])
    assert before["settings"].items() <= checkpoint()["settings"].items()
    assert checkpoint()["learner"].keys() == before["learner"].keys()


def test_a_run_stored_in_format_2_still_opens_whole(capsys):
    shutil.copytree(HERE / "format-2" / "run", "run")
    expected = json.loads((HERE / "format-2" / "expected.json").read_text())
    for best in (False, True):
        action = load_policy("run", best=best)([0.6, 0.8, -1.0])
        assert action.tolist() == pytest.approx(expected[f"action, best={best}"], abs=1e-5)
    shutil.copy("run/checkpoints/best.pt", "alone.pt")  # it holds its own config
    assert main(["eval", "alone.pt", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_length"] == 25
    assert train(*expected["sources"].split(), "resume=true", "train.total_steps=60").updates == 10
    assert stored_replay()[:40]["rewards"].sum() == pytest.approx(expected["rewards"])


@pytest.mark.slow
def test_an_export_has_the_names_metadata_and_actions_of_a_stored_one():
    assert main(["export", str(STORED / "discrete-run"), "new.onnx"]) == 0
    old, new = map(onnxruntime.InferenceSession, (str(STORED / "discrete.onnx"), "new.onnx"))
    assert (
        old.get_modelmeta().custom_metadata_map.items()
        <= new.get_modelmeta().custom_metadata_map.items()
    )
    inputs = {"obs": stored_replay(STORED / "discrete-run")[:]["obs"].contiguous().numpy()}
    assert new.run(["action"], inputs)[0].tolist() == old.run(["action"], inputs)[0].tolist()


def test_buffers_with_history_stored_in_format_2_still_open_whole():
    saved = ReplayBuffer.load(HERE / "history-2" / "buffer.npz")
    live = ReplayBuffer(6, 1, 1, history=2, path=shutil.copy(HERE / "history-2" / "live.bin", "."))
    for buffer in (saved, live):
        assert buffer[:]["obs"][..., 0].tolist() == [[2, 3], [10, 10], [10, 11]][-len(buffer) :]
        assert buffer[-1]["next_obs"].tolist() == [[11], [12]]
        assert buffer[-2:]["rewards"].tolist() == [10, 11]


def test_a_stored_run_with_history_acts_as_its_stored_export_does_and_resumes():
    shutil.copytree(HERE / "history-2" / "run", "run")
    session = onnxruntime.InferenceSession(str(HERE / "history-2" / "policy.onnx"))
    assert session.get_modelmeta().custom_metadata_map["offpolicy.format_version"] == "2"
    policy, before = load_policy("run"), stored_replay()[:]
    state = [[0.0] * session.get_inputs()[-1].shape[1]]
    for obs in before["obs"]["obs"][:6, -1].tolist():
        (action,), state = session.run(None, {"obs": [obs], "state": state})
        assert policy(obs) == pytest.approx(action, abs=1e-5)
    assert resume("train.total_steps=60").updates == 40
    assert stored_replay()[:40]["next_obs"]["obs"].equal(before["next_obs"]["obs"])


def test_a_run_with_stages_stored_in_format_3_acts_as_its_stored_export_does_and_resumes():
    shutil.copytree(HERE / "format-3" / "run", "run")
    expected, obs = (
        json.loads((HERE / "format-3" / "expected.json").read_text()),
        Arm().reset(seed=0)[0],
    )
    assert load_policy("run")(obs) == pytest.approx([expected["action"]], abs=1e-5)
    session = onnxruntime.InferenceSession(str(HERE / "format-3" / "policy.onnx"))
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["offpolicy.format_version"], metadata["robot"]) == ("3", "arm")
    inputs = {f"pixels.{name}": [picture] for name, picture in obs["pixels"].items()}
    inputs |= {"agent_pos": [obs["agent_pos"]], "base_action": [timid(obs)]}
    assert session.run(None, inputs)[0].item() == pytest.approx(expected["action"], abs=1e-5)
    assert resume("train.total_steps=45").updates == 25
    assert stored_replay()[:40]["actions"].sum() == pytest.approx(expected["corrections"], abs=1e-5)
    own_rows = f"demos.path={HERE}/format-3/run/checkpoints/demonstrations.npz"
    assert train("run/config.yaml", "run_dir=other", own_rows).env_steps == 45


def test_an_envs_state_stored_in_format_3_goes_on():
    shutil.copytree(HERE / "format-3" / "levels", "run")
    resume("train.total_steps=15")
    assert stored_replay()[:]["rewards"].tolist() == list(range(15))


def test_a_stored_buffer_with_history_also_opens_in_place():
    path = HERE / "history-2" / "buffer.npz"
    assert ReplayBuffer.load(path, read_only=True)[:]["obs"].equal(
        ReplayBuffer.load(path)[:]["obs"]
    )
