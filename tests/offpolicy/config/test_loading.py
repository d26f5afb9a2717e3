import contextlib
import re
from pathlib import Path

import numpy as np
import omegaconf
import pytest
from gymnasium.spaces import Box
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from collectors.envs.describe import SpaceOptions, describe
from offpolicy import ConfigError
from offpolicy.algorithms import learner_size
from offpolicy.config.loading import load, to_yaml
from offpolicy.config.peers import EQUALS
from offpolicy.config.schema import SECTIONS, SETTINGS, Config, value_of
from offpolicy.config.sources import presets

CLEAN = "algo:\n  lr: 0.0001\n  hidden: [64, 32]\ntrain:\n  total_steps: 1000000\n"


def file(text, name="my.yaml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def refusal(*sources):
    with pytest.raises(ConfigError) as caught:
        load(sources, find_env=True)
    return str(caught.value)


def test_later_sources_win_and_overrides_win_over_all():
    file("extends: [td3, pendulum]\nseed: 1\nenv: {kwargs: {a: 1, b: {c: 2}}}", "sub/base.yaml")
    file("extends: base.yaml\nseed: 2\nalgo: {tau: 0.5}", "sub/top.yml")
    config = load(
        ["algo.tau=0.1", "algo.tau=0.2", "sub/top.yml", {"algo": {"tau": 0.9}}, "env.kwargs.b.d=3"]
    )
    assert (config.seed, config.algo.tau, config.algo.name, config.env.id) == (
        2,
        0.2,
        "td3",
        "Pendulum-v1",
    )
    assert config.env.kwargs == {"a": 1, "b": {"c": 2, "d": 3}}


def test_each_algorithm_has_its_papers_delay_and_mujoco_presets_leave_it_alone():
    assert [load([source]).algo.policy_delay for source in ("sac", "td3", "algo.name=td3")] == [
        1,
        2,
        2,
    ]
    assert load(["td3", "halfcheetah"]).algo == load(["td3"]).algo


@pytest.mark.parametrize("td3", ["td3", "algo.name=TD3", "algo.name=${oc.env:ALGO}"])
def test_td3_has_its_papers_sizes_only_where_no_source_sets_them(td3, monkeypatch):
    monkeypatch.setenv("ALGO", "td3")

    def sizes(*sources):
        algo = load(sources).algo
        return algo.hidden, algo.lr, algo.batch_size

    assert sizes(td3) == ([400, 300], 1e-3, 100)
    assert sizes({"algo": {"lr": 3e-4, "hidden": [8]}}, td3) == ([8], 3e-4, 100)
    assert sizes("fast", td3) == sizes("fast")
    assert sizes(td3, "algo.name=sac") == ([256, 256], 3e-4, 256)


def test_an_interpolation_sees_the_algorithms_defaults():
    assert load(["td3", "algo.actor_lr=${algo.lr}"]).algo.actor_lr == 1e-3


@pytest.mark.parametrize("preset", presets())
def test_every_preset_loads_and_prints_as_itself(preset):
    config = load([preset])
    assert load([file(to_yaml(config))]) == config
    if not omegaconf.__version__.startswith("2.3"):  # which knows no Literal
        assert OmegaConf.to_object(OmegaConf.structured(config)) == config


@pytest.mark.parametrize(
    "written",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN + "env:\nlog:\nrun_dir: None\n",
        CLEAN.replace("1000000", "1e6").replace("0.0001", "1e-4"),
        CLEAN.replace("1000000", "1_000_000").replace("0.0001", '"1e-4"'),
        CLEAN.replace("[64, 32]", "64,32").replace("algo:", "algo:\n  name: SAC"),
        "algo.lr: .0001\nalgo.hidden: ['64', 32.0]",
    ],
)
def test_files_as_people_write_them(written):
    assert load([file(written, "мой опыт/a b.yml")]) == load([file(CLEAN)])


@pytest.mark.parametrize(
    ("old", "new", "cause"), [("\n", "\t\n", "no tab"), ("  lr", "\xa0\xa0lr", "no-break space")]
)
def test_a_space_that_cannot_be_seen_is_named(old, new, cause):
    with pytest.raises(ConfigError, match=cause):
        load([file(CLEAN.replace(old, new))])


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("run_dir=007", "007"),
        ("run_dir=1.10", "1.10"),
        ("run_dir=no", "no"),
        ("run_dir=[a] #1, b=c", "[a] #1, b=c"),
        ("run_dir='null'", "null"),
        ("run_dir=None", None),
        ("run_dir=~/x", str(Path.home() / "x")),
        ("run_dir=runs/${algo.name}-${seed}", "runs/sac-0"),
        (r"run_dir=\${seed}", "${seed}"),
        ("seed=010", 10),
        ("seed=${oc.env:OFFPOLICY_UNSET,7}", 7),
        ("train.total_steps=1e6", 1_000_000),
        ("algo.hidden=256,256", [256, 256]),
        ("algo.hidden=64", [64]),
        ("algo.target_entropy=-3", -3.0),
        ("compile=off", False),
        ("collectors.max_lead=null", None),
        ("env.action_low=-1,-2", [-1.0, -2.0]),
        (
            "env.kwargs={g: 1e-1, a: 007, b: '1', c: no, d: '${seed}'}",
            {"g": 0.1, "a": "007", "b": "1", "c": "no", "d": 0},
        ),
    ],
)
def test_overrides_as_people_type_them(override, expected):
    config = load([override])
    assert repr(value_of(config, override.partition("=")[0])) == repr(expected)
    assert load([file(to_yaml(config))]) == config


def test_python_values_are_taken():
    config = load(
        [
            {"seed": np.int64(3), "run_dir": Path("x"), "algo": {"hidden": (8, 8)}},
            OmegaConf.create({"threads": 1}),
        ]
    )
    assert (config.seed, config.run_dir, config.algo.hidden, config.threads) == (3, "x", [8, 8], 1)
    assert "make_env" in refusal({"env": {"kwargs": {"f": print}}})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("algo:\n  gama: 0.9", "my.yaml:2: .*did you mean gamma"),
        ("algo:\n  batch_size: 2.5", "my.yaml:2: algo.batch_size is '2.5'.*whole number"),
        ("algo:\n\tlr: 1", "my.yaml:2: .*tab.*use spaces"),
        ("seed: 1\nseed: 2", "my.yaml:2: duplicate key 'seed'"),
        ("\nextends: my.yaml", "my.yaml:2: extends forms a cycle"),
        ("extends: pendulm", "my.yaml:1: .*did you mean pendulum"),
        ("env:\n  id: pendulum-v0", "my.yaml:2: .*did you mean Pendulum-v1"),
        ("env:\n  id: nowhere:X-v0", "my.yaml:2: .*cannot be imported"),
        ("env:\n  wrappers: [TimeLimt]", "did you mean TimeLimit"),
        ("buffer_size: 5000", "type replay.capacity=5000"),
        ("gamma: 0.9", "type algo.gamma=0.9"),
        ("algo: td3", "type algo.name=td3"),
        ("algo: {lr: .nan}", "finite"),
        ("algo: {lr: '0,5'}", "no comma"),
        ("algo: {gamma: 1.5}", "between 0 and 1"),
        ("resume: 2", "true or false"),
        ("resume: true", "needs a run_dir"),
        ("replay: {capacity: 500}", r"replay.capacity \(500\) is below train.learning_starts"),
        ("seed: ${nowhere}", "cannot be resolved"),
        ("- 1", "a config is a mapping"),
        ("seed: !!python/object/apply:os.getpid []", "tag"),
        ("#" * 1_000_001, "larger than"),
        ("[" * 5000, "nested more than"),
        ("a: &a [*a]", "aliases"),
        (
            "a0: &a0 [1, 1]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(15)),
            "aliases",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_refusal_gives_the_place_and_the_remedy(text, expected):
    assert re.search(expected, refusal(file(text)))


def test_all_problems_come_together():
    problems = refusal(
        "pendulm", "algo.gama=1", "seed=x", "device=gpu", "env.id=Nope-v0"
    ).splitlines()
    assert len(problems) == 5


def test_foreign_names_lead_to_real_keys():
    assert {equal.key for equal in EQUALS} - {""} <= SETTINGS.keys()


KEYS = st.sampled_from([*SETTINGS, *SECTIONS, "extends", "env.kwargs.x", "<<"]) | st.text(
    max_size=6
)
PIECES = [
    "1",
    "-",
    "e9",
    "e999",
    ".",
    ",",
    "[",
    "]",
    "{",
    "}",
    ": ",
    "${",
    "seed",
    "'",
    '"',
    "~",
    "\\",
]
PIECES += [
    "null",
    "auto",
    "*a",
    "&a ",
    "!!",
    "\n",
    "  ",
    "\t",
    "???",
    "\0",
    "/",
    "_",
    "nan",
    "- ",
    "\\U",
]
VALUES = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=6).map("".join)


@pytest.mark.slow
@settings(max_examples=100)
@given(
    st.lists(st.tuples(KEYS, VALUES), max_size=3), st.sampled_from(["file", "overrides", "names"])
)
def test_any_input_gives_a_config_that_round_trips_or_a_config_error(pairs, form):
    sources = [f"{key}={value}" if form == "overrides" else value for key, value in pairs]
    if form == "file":
        sources = [file("".join(f"{key}: {value}\n" for key, value in pairs))]
    config = Config()
    with contextlib.suppress(ConfigError):
        config = load(sources)
    assert to_yaml(load([file(to_yaml(config))])) == to_yaml(config).replace(
        "delay: auto", "delay: 1"
    )


@pytest.mark.parametrize(("obs", "actions"), [(3, 1), (78, 12), (223, 38), (348, 17)])
def test_strong_takes_at_most_three_times_the_arithmetic_of_sac(obs, actions):
    spaces = describe(Box(-1, 1, (obs,)), Box(-1, 1, (actions,)), SpaceOptions())

    def flops_per_step(preset):
        config = load([preset])
        rows = config.algo.batch_size * config.train.updates_per_step
        return rows * learner_size(config, spaces).flops_per_row

    assert flops_per_step("strong") <= 3 * flops_per_step("sac")


def test_an_algorithms_preset_sets_only_its_name():
    assert load(["fast", "sac"]) == load(["sac", "fast"]) == load(["fast"])
    assert load(["sac", "algo.name=td3"]) == load(["td3"])
    assert load(["td3", "algo.name=sac"]) == load([])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("algo.n_step=50000", "at most 1,000"),
        ("env.history=100000", "at most 1,000"),
        ("env.pixels=100000", "at most 2,048"),
        ("algo.hidden=[] algo.network=residual", "needs a width"),
        ("algo.hidden=[] algo.batch_norm=true", "needs a width"),
    ],
)
def test_what_is_past_a_limit_is_refused_at_once(words, message):
    with pytest.raises(ConfigError, match=message):
        load(words.split())


@pytest.mark.parametrize("prefix", ["env.kwargs.", ".", "oc.select:env.kwargs."])
def test_interpolations_that_multiply_are_refused_at_once(prefix):
    def levels(count):
        kwargs = {f"k{n}": f"${{{prefix}k{n + 1}}}" * 10 for n in range(count)}
        return load([{"env.kwargs": kwargs | {f"k{count}": "x"}}]).env.kwargs["k0"]

    assert levels(2) == "x" * 100
    with pytest.raises(ConfigError, match="more than 10,000 interpolations"):
        levels(11)
