import csv
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from offpolicy.commands.main import main
from offpolicy.config.loading import load, to_yaml
from offpolicy.experiments.groups import groups_of
from offpolicy.experiments.records import find_runs, read_runs
from offpolicy.experiments.statistics import aggregate, estimate
from offpolicy.storage.run_folder import Summary
from tests.helpers import small_run


def stored_run(name, *settings, values=(0, 1), status="finished"):
    folder = Path("runs", name)
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(to_yaml(load(["pendulum", *settings])))
    Summary(folder, status).write(durable=False)
    lines = [
        json.dumps({"step": 100 * number, "seconds": 2.0 * number, "eval/mean_reward": value})
        for number, value in enumerate(values, 1)
    ]
    (folder / "metrics.jsonl").write_text("".join(line + "\n" for line in lines))
    return folder


def groups(*keys):
    return groups_of(read_runs(find_runs([Path("runs")]), None)[0], keys)


def rows(name):
    with open(f"runs/report/{name}.csv", newline="") as file:
        return list(csv.DictReader(file))


def test_the_iqm_ignores_the_outer_quarters():
    assert estimate(np.array([1e6, 3, 4, -1e3, 5, 6, 0, 50])).iqm == 4.5
    assert estimate(np.array([1.0, 2, 6])).iqm == 3
    assert estimate(np.array([7.0])) == (7, 7, 7)


def test_the_interval_is_that_of_a_plain_bootstrap():
    generator = np.random.default_rng(1)
    values = generator.exponential(size=(20, 3))
    resampled = np.sort(values[generator.integers(20, size=(20_000, 20))], axis=1)[:, 5:15].mean(1)
    expected = np.percentile(resampled, [2.5, 97.5], axis=0)
    np.testing.assert_allclose(estimate(values)[1:], expected, rtol=0.06)


def test_runs_are_interpolated_and_never_continued():
    long, short = (np.array([0, 10, 20]), [0, 10, 20]), (np.array([0, 5]), [2, 7])
    curve = aggregate([long, short])
    assert (curve.x.tolist(), curve.runs.tolist()) == ([0, 5, 10, 20], [2, 2, 1, 1])
    assert curve.estimate.iqm.tolist() == [1, 6, 10, 20]


def test_only_settings_that_bear_on_learning_split_a_group():
    stored_run("a", "seed=1")
    stored_run("b", "seed=2", "device=cuda", "compile=false", "log.every=7", "checkpoint.keep=9")
    stored_run("c", "td3")
    stored_run("d", "algo.tau=0.1", "algo.batch_size=8")
    stored_run("e", "hopper", "algo.gamma=0.5")
    assert [(group.env, group.label, len(group.runs)) for group in groups()] == [
        ("Hopper-v5", "sac algo.tau=0.005", 1),
        ("Pendulum-v1", "sac algo.tau=0.005", 2),
        ("Pendulum-v1", "td3 algo.tau=0.005", 1),
        ("Pendulum-v1", "sac algo.tau=0.1", 1),
    ]
    assert groups()[-1].settings == {"algo.name": "sac", "algo.tau": "0.1", "algo.batch_size": "8"}
    assert [len(group.runs) for group in groups("algo.name")] == [1, 3, 1]
    assert [group.label for group in groups("seed")][1:] == ["seed=1", "seed=2", "seed=0"]


@pytest.mark.slow
def test_a_report_has_every_file_and_marks_unfinished_runs(capsys):
    stored_run("a", values=[0, 10, 20])
    stored_run("b", values=[2, 12, 40])
    torn = stored_run("c", values=[4], status="interrupted") / "metrics.jsonl"
    torn.write_text(torn.read_text() + '{"step": 200, "seconds": 4.0, "eval/mean_rew')
    stored_run("d", "td3", values=[], status="failed")
    assert main(["report", "runs", "runs/a"]) == 0
    out, err = capsys.readouterr()
    assert err.count("torn line") == 1
    assert "3, 1 unfinished" in out
    sac, td3 = rows("summary")
    assert [sac[key] for key in ("iqm", "low", "high", "best_run")] == ["30", "20", "40", "runs/b"]
    assert (td3["unfinished"], td3["iqm"]) == ("1", "")
    assert [(row["axis"], row["x"], row["runs"], row["iqm"]) for row in rows("curves")[::3]] == [
        ("steps", "100", "3", "2"),
        ("seconds", "2", "3", "2"),
    ]
    for axis in ("steps", "seconds"):
        assert Path(f"runs/report/{axis}.png").read_bytes().startswith(b"\x89PNG")
        assert Path(f"runs/report/{axis}.pdf").read_bytes().startswith(b"%PDF")
    assert Path("runs/report/report.html").read_text().count('<tr class="unfinished">') == 4


@pytest.mark.slow
def test_names_stay_text(capsys):
    names = ["=1+1", "<script>alert(1)</script>", r"$\nonsense$", "_hidden", "@x", "[red]中"]
    for number, name in enumerate(names):
        stored_run(str(number), {"env": {"id": name, "kwargs": {"k": name + "\x1b[2J\n"}}})
    stored_run("other", {"env": {"id": names[0]}}, values=[-1, -2])
    assert main(["report", "runs"]) == 0
    assert "\x1b" not in capsys.readouterr().out
    assert {"'=1+1", "'@x", "_hidden"} < {row["env"] for row in rows("summary")}
    assert "-2" in [row["final"] for row in rows("runs")]

    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(Path("runs/report/report.html").read_text())
    assert set(names) < set(texts)
    assert "script" not in [tag for tag, _ in tags]
    assert {more["src"][:15] for _, more in tags if "src" in more} == {"data:image/png;"}


@pytest.mark.slow
def test_a_real_run_without_evaluations_is_reported_by_its_training_return():
    small_run("env.id=tests.envs:Counter-v0", "run_dir=runs/real")
    assert main(["report", "runs"]) == 0
    assert [(row["metric"], row["iqm"]) for row in rows("summary")] == [
        ("rollout/ep_rew_mean", "3")
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("runs nowhere", "nowhere is no folder"),
        ("runs empty", "empty holds no run"),
        ("runs --metric eval/mean_rewrd", "did you mean eval/mean_reward"),
        ("runs --group-by algo.gama", "did you mean gamma"),
    ],
)
def test_bad_input_gets_one_message(words, message, capsys):
    stored_run("a")
    Path("empty").mkdir()
    assert main(["report", *words.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("runs/report").exists()


@pytest.mark.slow
def test_no_run_is_called_the_best_for_its_loss(capsys):
    small_run("env.id=tests.envs:Counter-v0", "run_dir=runs/counter")
    for metric, is_named in (("train/critic_loss", False), ("rollout/ep_rew_mean", True)):
        assert main(["report", "runs/counter", "--metric", metric]) == 0
        assert ("runs/counter" in capsys.readouterr().out) == is_named
