import itertools
import time
from pathlib import Path

import pytest

from offpolicy import ConfigError, TrainingError
from offpolicy.training.stores.batch_source import BatchSource
from tests.helpers import records, small_run, stored_replay

ROBOT = (
    "env.id=tests.envs:Counter-v0",
    "env.single_instance=true",
    "env.kwargs={diary: diary, length: 7}",
)
EITHER = pytest.mark.parametrize("count", [0, pytest.param(1, marks=pytest.mark.slow)])


def diary():
    return [line.split()[0] for line in Path("diary").read_text().splitlines()]


@EITHER
def test_one_env_is_built_and_evaluation_uses_it_between_episodes(count):
    result = small_run(*ROBOT, f"collectors.count={count}", "eval.episodes=2", "eval.every=50")
    lengths = [len(list(group)) for word, group in itertools.groupby(diary()) if word == "step"]
    assert (diary().count("built"), diary()[-1]) == (1, "closed")
    assert sorted(lengths) == [150 % 7] + [7] * (150 // 7 + 3 * 2)
    assert [record["eval/mean_reward"] for record in records()] == [7] * 3
    assert (len(stored_replay()), result.updates) == (150, 50)


@pytest.mark.slow
@EITHER
@pytest.mark.parametrize("single", [True, False])
def test_an_episode_runs_to_its_end_while_the_learner_stalls_with_the_lock(
    count, single, monkeypatch
):
    steps_taken, batches = [], BatchSource.sample_block

    def stalling(feed, *arguments):
        if not steps_taken:
            with feed._ring.lock:
                time.sleep(1.5)
                steps_taken.append(diary().count("step"))
        return batches(feed, *arguments)

    monkeypatch.setattr(BatchSource, "sample_block", stalling)
    small_run(
        *ROBOT, f"env.single_instance={single}", f"collectors.count={count}",
        "collectors.max_lead=1", "env.kwargs.delay=0.01",
        "train.learning_starts=8", "train.total_steps=21",
    )  # fmt: skip
    assert steps_taken == [14 if single else 9]


@EITHER
def test_it_is_closed_after_a_failure_too(count):
    with pytest.raises(TrainingError):
        small_run(*ROBOT, f"collectors.count={count}", "env.kwargs.fault=raise")
    assert diary()[-1] == "closed"


def test_settings_that_need_a_second_env_are_refused():
    with pytest.raises(ConfigError, match="builds one env") as caught:
        small_run(*ROBOT, "env.num_envs=2", "collectors.count=2", "collectors.restarts=1")
    assert len(caught.value.problems) == 3
