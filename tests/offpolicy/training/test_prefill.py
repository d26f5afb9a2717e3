from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from offpolicy import ConfigError, ReplayBuffer, load_policy
from offpolicy.commands.main import main
from tests.helpers import numbered, small_run, stored_replay


def test_a_recorded_policy_prefills_a_run_and_counts_toward_the_warm_up_only():
    small_run("run_dir=source", "env.max_episode_steps=30")
    assert (
        main(["collect", "source", "rows.npz", "--steps", "80", "--actions", "deterministic"]) == 0
    )
    rows = ReplayBuffer.load("rows.npz")[:]
    torch.testing.assert_close(
        rows["actions"] * 2, torch.tensor(load_policy("source")(rows["obs"]))
    )
    assert main(["collect", "source", "rows.npz", "--steps", "1"]) == 2

    result = small_run("replay.prefill=rows.npz", "train.total_steps=50")
    assert (result.env_steps, result.updates) == (50, 30)
    buffer = stored_replay()
    assert buffer[:80]["obs"].equal(rows["obs"])
    episodes = [
        (len(buffer.episode(one)["obs"]), buffer.episode_status(one))
        for one in buffer.episode_ids()
    ]
    assert episodes == [(30, "complete"), (30, "complete"), (20, "complete"), (50, "open")]


@pytest.mark.parametrize(
    ("action_dim", "name", "expected"),
    [(2, "rows.npz", "spaces differ"), (1, "rows.npz", "outside"), (1, "none.npz", "No such file")],
)
def test_a_prefill_that_does_not_fit_is_refused(action_dim, name, expected):
    buffer = ReplayBuffer(4, 3, action_dim)
    buffer.add(**numbered([5]) | {"actions": np.full((1, action_dim), 2)})
    buffer.save("rows.npz")
    with pytest.raises(ConfigError, match=f"replay.prefill.*{expected}"):
        small_run(f"replay.prefill={name}", "replay.path=live")
    assert list(Path().iterdir()) == [Path("rows.npz")]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_a_minari_dataset_prefills_a_run(monkeypatch, tmp_path):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episode = EpisodeBuffer(
        observations=np.linspace(0, 1, 12, dtype=np.float32).reshape(4, 3),
        actions=np.float32([[-2], [0], [1]]),
        rewards=[1, 2, 3],
        terminations=[False, False, True],
        truncations=[False, False, True],
    )
    minari.create_dataset_from_buffers("mine/swing-v0", [episode] * 2, gym.make("Pendulum-v1"))
    for run_dir, source in (("a", "minari:mine/swing-v0"), ("b", "mine/swing-v0")):
        small_run(f"replay.prefill={source}", f"run_dir={run_dir}")
        rows = stored_replay(run_dir).episode(3)
        assert rows["actions"][:, 0].tolist() == [-1, 0, 0.5]
        assert (rows["dones"].tolist(), rows["truncated"].tolist()) == ([0, 0, 1], [0, 0, 0])
        assert np.array_equal(rows["next_obs"], episode.observations[1:])
    for source, env in (
        ("minari:mine/swing-v0", "CartPole-v1"),
        ("minari:mine/none-v0", "Pendulum-v1"),
    ):
        with pytest.raises(ConfigError, match=r"replay\.prefill"):
            small_run(f"replay.prefill={source}", f"env.id={env}")


def test_a_saved_buffers_bad_episode_is_named():
    buffer = ReplayBuffer(9, 3, 1)
    buffer.add(
        **numbered([0] * 4, dones=[0, 1, 0, 1]) | {"actions": np.c_[[0, 0, 0, 2]]}, env_ids=[0] * 4
    )
    buffer.save("rows.npz")
    with pytest.raises(ConfigError, match=r"rows\.npz, episode 2: its actions are outside"):
        small_run("replay.prefill=rows.npz")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": [1, np.nan, 3]}, "rewards is not finite"),
        ({"actions": np.float32([[0], [5], [0]])}, "its actions are outside .* step 1 is"),
        ({"observations": np.zeros((3, 3), np.float32)}, "it has 3 observations, and needs 4"),
        ({"terminations": [True, False, True]}, "it ends at step 0"),
    ],
)
def test_a_minari_datasets_bad_episode_is_named(change, message, monkeypatch, tmp_path):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    good = {"observations": np.zeros((4, 3), np.float32), "actions": np.zeros((3, 1), np.float32)}
    good |= {"rewards": [1, 2, 3], "terminations": [False, False, True], "truncations": [False] * 3}
    episodes = [EpisodeBuffer(**good), EpisodeBuffer(**good | change)]
    minari.create_dataset_from_buffers("mine/swing-v0", episodes, gym.make("Pendulum-v1"))
    with pytest.raises(ConfigError, match=f"swing-v0, episode 1: {message}"):
        small_run("replay.prefill=minari:mine/swing-v0")
