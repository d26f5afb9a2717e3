"""What an env returns is taken in any form with one meaning, and otherwise named."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

from offpolicy import TrainingError
from offpolicy.commands.main import main
from tests.envs import BatchedCounter, Scripted
from tests.helpers import VECTORIZATIONS, records, small_run, stored_replay, summary

SHORT = "train.total_steps=40"
INTEGERS = {"observation_space": spaces.Box(0, 99, (2,), np.uint8), "observe": lambda t: [t, t]}


def at_step_7(field, value):
    return lambda now: {field: value} if now["steps"] == 7 else {}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("reward", one) for one in (np.ones(1), [[1.0]], True, 1, np.int8(1), torch.ones(1))),
        *(("obs", one) for one in ([7, 7], np.full((1, 2), 7.0), torch.full((2,), 7.0))),
        *(("terminated", one) for one in (0, None, np.zeros(1), torch.tensor(False))),
        *(("info", one) for one in (None, [1], {"success": "yes"}, {"is_success": [[1], []]})),
    ],
)
def test_a_form_with_one_meaning_is_taken(field, value):
    small_run(SHORT, make_env=partial(Scripted, at_step_7(field, value)))
    rows = stored_replay()[:10]
    assert rows["next_obs"].tolist() == [[t, t] for t in range(1, 11)]
    assert (rows["rewards"].tolist(), rows["dones"].tolist()) == ([1] * 10, [0] * 9 + [1])


@pytest.mark.parametrize(
    ("field", "value", "options", "message"),
    [
        ("reward", np.ones(2), {}, r"reward has the shape \(2,\)"),
        ("reward", None, {}, "reward is None"),
        ("obs", 7.0, {}, r"observation has the shape \(\)"),
        ("obs", [[1], [1, 2]], {}, "observation is .* no number"),
        ("obs", [0.5, 1], INTEGERS, "observation holds 0.5"),
        ("obs", np.array([300, 1]), INTEGERS, "observation holds 300"),
        (
            "obs",
            5,
            {"observation_space": spaces.Discrete(5), "observe": lambda t: 0},
            "observation is 5, outside",
        ),
        ("terminated", np.zeros(2, bool), {}, "terminated flag has the shape"),
        ("truncated", np.nan, {}, "truncated flag is NaN"),
    ],
)
def test_any_other_is_named_with_env_step_and_field(field, value, options, message):
    def make(rank):
        return Scripted(at_step_7(field, value) if rank == 2 else lambda now: {}, **options)

    with pytest.raises(TrainingError, match=f"collector 0, env 2, step 7: the {message}"):
        small_run(SHORT, "env.num_envs=3", "env.index_kwarg=rank", make_env=make)
    assert summary()["status"] == "failed"


@pytest.mark.slow
def test_a_worker_process_names_it_too():
    with pytest.raises(TrainingError, match=r"env 0, step 7: the observation has the shape \(1,\)"):
        small_run("env.vectorization=shmem", make_env=partial(Scripted, at_step_7("obs", [1.0])))


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, torch.zeros(1), "observation has"),
        (1, torch.ones(3), "reward has"),
        (2, "no", "terminated flag is"),
    ],
)
def test_a_batched_env_is_checked_at_every_step(position, value, message):
    class Faulty(BatchedCounter):
        steps = 0

        def step(self, actions):
            result, self.steps = list(super().step(actions)), self.steps + 1
            result[position] = value if self.steps == 7 else result[position]
            return result

    with pytest.raises(TrainingError, match=f"the batched env, step 7: the {message}"):
        small_run("env={vectorization: native, autoreset: same_step, num_envs: 2}", make_env=Faulty)


@pytest.mark.parametrize("vectorization", VECTORIZATIONS)
def test_what_the_run_does_not_read_cannot_end_it_and_means_are_true(vectorization):
    unread = {"note": spaces.Text(9), "scan": spaces.Box(0, 1, (3,))}
    space = spaces.Dict({"state": Scripted.observation_space, **unread})

    def make(rank):
        def change(now):
            odd = (now["t"] + rank) % 2
            info = {
                "contacts": np.zeros(1 + odd),
                "hit": 3 if odd else None,
                "cost": 0.9 if odd else 0,
            }
            return {"info": info | {"handle": (one for one in ()), "nested": {"x": [1, 3]}}}

        return Scripted(change, space, lambda t: {"state": [t, t], "scan": [np.nan] * t})

    small_run(
        f"env={{vectorization: {vectorization}, num_envs: 2, index_kwarg: rank}}",
        "env={actor_keys: state, critic_keys: state}", "log.info_keys=cost,hit,nested.x,handle",
        make_env=make,
    )  # fmt: skip
    means = {tag: value for tag, value in records()[0].items() if tag.startswith("info/")}
    assert means == pytest.approx({"info/cost": 0.45, "info/hit": 3, "info/nested.x": 2})


def test_a_batched_envs_odd_infos_count_as_missing():
    class Odd(BatchedCounter):
        def step(self, actions):
            *result, info = super().step(actions)
            odd = {
                "success": np.zeros(5),
                "cost": np.array([None, 2], object),
                "hit": 1,
                "_hit": [1] * 3,
            }
            return *result, info | odd

    native = "env={vectorization: native, autoreset: same_step, num_envs: 2}"
    small_run(native, "log.info_keys=cost,hit", make_env=Odd)
    assert records()[0]["info/cost"] == 2
    assert not records()[0].keys() & {"info/hit", "rollout/success_rate"}


@pytest.mark.parametrize(("rule", "rate"), [("last", 0), ("any", 0.5)])
def test_success_counts_on_the_last_step_or_on_any(rule, rate):
    def change(now):  # in every second episode
        return {"info": {"success": 4 <= now["t"] <= 6 and (now["steps"] - now["t"]) % 20 < 10}}

    settings = (f"log.success={rule}", "eval.episodes=2", "train.total_steps=100")
    small_run(*settings, make_env=partial(Scripted, change))
    assert (records()[-1]["rollout/success_rate"], records()[-1]["eval/success_rate"]) == (
        rate,
        rate,
    )


@pytest.mark.parametrize(("max_steps", "warnings"), [(9, 1), (10, 0)])
def test_an_evaluation_that_is_cut_brings_one_warning(max_steps, warnings, capsys):
    small_run(
        f"eval={{episodes: 1, every: 50, max_steps: {max_steps}}}", "env.id=tests.envs:Scripted"
    )
    assert capsys.readouterr().err.count("cut at eval.max_steps") == warnings
    assert main(["eval", "run"]) == 0
    assert capsys.readouterr().err.count("cut at eval.max_steps") == warnings


def test_an_env_that_fails_as_it_is_closed_costs_nothing():
    class Clinging(Scripted):
        def close(self):
            raise RuntimeError("no")

    with pytest.warns(UserWarning, match="failed while it was closed"):
        assert small_run("eval.episodes=1", make_env=Clinging).status == "finished"
