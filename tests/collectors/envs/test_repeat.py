import pytest

from offpolicy import ConfigError
from offpolicy.commands.main import main
from tests.envs import Scripted
from tests.helpers import VECTORIZATIONS, records, resume, small_run, stored_replay


@pytest.mark.parametrize("vectorization", VECTORIZATIONS)
@pytest.mark.parametrize("ending", ["truncated", "terminated"])
def test_a_step_is_the_sum_of_its_frames_and_stops_at_an_ending(ending, vectorization):
    small_run(
        f"env={{id: 'tests.envs:Counter-v0', kwargs: {{length: 7, ending: {ending}}}}}",
        f"env.vectorization={vectorization}", "env.action_repeat=3", "eval.episodes=1",
    )  # fmt: skip
    rows, last = stored_replay()[:], records()[-1]
    assert rows["next_obs"][:, 0].tolist() == [3, 6, 7] * 50
    assert rows["rewards"].tolist() == [3, 3, 1] * 50
    assert rows["dones"].tolist() == [0, 0, 1] * 50
    assert rows["truncated"].tolist() == [0, 0, ending == "truncated"] * 50
    assert (last["step"], last["time/frames"]) == (150, 450)
    assert (last["eval/mean_reward"], last["eval/mean_ep_length"]) == (7, 3)


@pytest.mark.parametrize(("steps", "rate"), [("any", 1), ("last", 0)])
def test_a_success_in_a_skipped_frame_counts_as_any_steps_does(steps, rate):
    def make_env():
        return Scripted(lambda now: {"info": {"success": now["t"] == 9}})

    small_run("env.id=null", "env.action_repeat=2", f"log.success={steps}", make_env=make_env)
    assert records()[-1]["rollout/success_rate"] == rate


@pytest.mark.parametrize("other", ["env.vectorization=native", "replay.hindsight=0.5"])
def test_it_is_refused_where_it_would_give_false_rows(other):
    with pytest.raises(ConfigError, match=r"env\.action_repeat"):
        small_run("env.action_repeat=2", other)


@pytest.mark.slow
def test_it_stays_with_its_run_and_an_export_says_so(capsys):
    small_run("env.action_repeat=2")
    with pytest.raises(ConfigError, match="cannot change within a run"):
        resume("env.action_repeat=1", "train.total_steps=200")
    assert main(["export", "run", "policy.onnx"]) == 0
    assert "hold each action for 2 frames" in capsys.readouterr().err
