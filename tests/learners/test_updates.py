"""Each algorithm's step against its reference, and the proof that this needs every line of it."""

import ast
import inspect
import sys
import textwrap

import pytest
import torch

from collectors.support.tree import map_leaves
from learners import actor_critic
from learners.settings import Settings
from tests.envs import OBSERVATION_SPACES
from tests.learners import references
from tests.learners.common import ALGORITHMS, make_batch, make_learner

# Large and all different, so that any mix-up shows.
SETTINGS = {"gamma": 0.9, "tau": 0.3, "lr": 0.01, "actor_lr": 0.02, "initial_alpha": 0.4}
SETTINGS |= {"target_noise": 0.9, "target_noise_clip": 1.1, "policy_delay": 2}
CLOSE = {"atol": 1e-4, "rtol": 1e-4}  # a hundredth of one step of Adam


PARTS = {
    "one critic": {"critics": 1},
    "five critics": {"critics": 5},
    "residual": {"network": "residual", "hidden": (8, 12, 10), "critics": 3, "target_critics": 1},
    "drawn critics": {"critics": 5, "target_critics": 2},
    "clipping": {"max_grad_norm": 0.05},
    "decay": {"weight_decay": 0.5},
    "linear": {"final_lr": 0.002, "lr_schedule": "linear"},
    "cosine": {"final_lr": 0.002, "lr_schedule": "cosine"},
    "period": {"target_period": 3},
    "no backup": {"entropy_backup": False},
    "cloning": {"bc_weight": 0.4},
}


def check_against_reference(learner, **unlike):
    """`unlike` are settings that the reference alone gets."""
    generator = torch.Generator().manual_seed(0)
    for name, tensor in learner.named_parameters():
        if name.startswith("target_"):  # or a target could pass for its network
            tensor += 0.1 * torch.randn(tensor.shape, generator=generator)
    with_gradients = []
    learner.target_critic.mlp.register_forward_hook(
        lambda *_: with_gradients.append(torch.is_grad_enabled())
    )
    reference = references.reference_for(learner)(learner, **unlike)
    for number in range(1, 7):
        batch = make_batch(learner, seed=number) | {"weights": torch.rand(16, generator=generator)}
        batch["demos"] = (torch.arange(16) % 4 == 1).float()
        learner.set_progress((number - 1) / references.RUN_LENGTH)
        metrics = learner.update(batch)
        expected = reference.update(learner.with_noise(batch), train_actor=number % 2 == 0)
        torch.testing.assert_close(metrics, expected, **CLOSE)
        weights = references.networks_of(learner).state_dict()
        torch.testing.assert_close(weights, reference.nets.state_dict(), **CLOSE)
        if hasattr(learner, "temperature"):
            torch.testing.assert_close(learner.temperature.log_alpha, reference.log_alpha, **CLOSE)
    assert not any(with_gradients)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_an_update_is_that_of_its_paper(algo):
    check_against_reference(make_learner(algo, **SETTINGS))


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_each_setting_is_that_of_its_paper(algo, part):
    check_against_reference(make_learner(algo, **SETTINGS | PARTS[part]))


@pytest.mark.parametrize("part", ["five critics", "residual"])
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_batch_normalisation_is_that_of_its_papers(algo, part):
    check_against_reference(make_learner(algo, batch_norm=True, **SETTINGS | PARTS[part]))


@pytest.mark.parametrize("part", list(PARTS)[3:])
def test_that_check_fails_if_the_reference_lacks_the_setting(part):
    *_, name = PARTS[part]
    learner = make_learner("sac", **SETTINGS | PARTS[part])
    with pytest.raises(AssertionError, match=r"not close|keys"):
        check_against_reference(learner, **{name: getattr(Settings(), name)})


@pytest.mark.parametrize(("penalty", "is_stuck"), [(None, False), (0.0, True)])
def test_a_residual_td3_actor_comes_back_from_where_tanh_is_flat(penalty, is_stuck):
    learner = make_learner("td3", network="residual", saturation_penalty=penalty, lr=0.01)
    learner.actor.mlp.layers[-1].bias.data.fill_(12.0)
    batch = make_batch(learner)
    for _ in range(100):
        learner.update(batch)
    outputs = learner.actor(learner.states(batch)[0].actor)
    assert (outputs.mean() > 10) == is_stuck


class Deletion(ast.NodeTransformer):
    """Drops the statement on a line. Of an `if` or a `with`, only that line goes."""

    def __init__(self, line):
        self.line = line

    def visit(self, node):
        if isinstance(node, ast.stmt) and node.lineno == self.line:
            return getattr(node, "body", ast.copy_location(ast.Pass(), node))
        return self.generic_visit(node)


@pytest.mark.parametrize("algo", ["sac", "td3"])
@pytest.mark.slow
def test_that_check_fails_without_any_one_line_of_the_step(algo, monkeypatch):
    kind, starts = type(make_learner(algo)), ("step", "compute_", "next_", "after_", "move_")
    methods = {name: getattr(kind, name) for name in dir(kind) if name.startswith(starts)}
    source = textwrap.dedent("".join(map(inspect.getsource, methods.values())))
    statements = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt))
    lines = {node.lineno for node in statements if not isinstance(node, ast.FunctionDef | ast.Pass)}
    survivors = []
    for line in [0, *sorted(lines)]:  # line 0 deletes nothing
        names = vars(actor_critic) | vars(sys.modules[kind.__module__])
        exec(compile(Deletion(line).visit(ast.parse(source)), "step", "exec"), names)
        for name in methods:
            monkeypatch.setattr(kind, name, names[name])
        try:
            check_against_reference(make_learner(algo, **SETTINGS, bc_weight=0.4))
            check_against_reference(
                make_learner(algo, **SETTINGS, batch_norm=True, saturation_penalty=0.3)
            )
        except (AssertionError, AttributeError, KeyError, NameError, RuntimeError, TypeError):
            continue
        survivors.append(source.splitlines()[line - 1].strip() if line else "")
    # The references add no rows, and only TD3's targets follow its actor.
    spare = ["batch = with_rows(batch, self.augment)"]
    spare += ["if train_actor or not self.targets_follow_actor:"] * (algo == "sac")
    spare += ["self.after_actor_step(actor_metrics)"] * (algo == "td3")
    assert sorted(survivors) == sorted(["", *spare])
    assert len(lines) > 20


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_an_update_shifts_each_image_and_each_next_image_by_its_own_draw(algo):
    images = OBSERVATION_SPACES["channels last"]
    shifting, plain = (make_learner(algo, images, image_shift=shift) for shift in (2, 0))
    batch = make_batch(plain)
    found, shifts = shifting.update(batch), shifting.with_noise(batch)["shifts"]
    assert shifts.unique().tolist() == [-2, -1, 0, 1, 2]
    assert not shifts[0].equal(shifts[1])
    for name, offsets in zip(("obs", "next_obs"), shifts + 2, strict=True):
        padded = torch.nn.functional.pad(batch[name].movedim(3, 1), [2] * 4, "replicate")
        crops = [x[:, i : i + 12, j : j + 10] for x, (i, j) in zip(padded, offsets, strict=True)]
        batch[name] = torch.stack(crops).movedim(1, 3)
    torch.testing.assert_close(found, plain.update(batch))


@pytest.mark.parametrize(("stop", "updates"), [(False, 5), (True, 1)])
def test_a_block_is_its_updates_one_by_one(stop, updates):
    whole, single = (make_learner("td3", OBSERVATION_SPACES["nested"]) for _ in range(2))
    batches = [make_batch(whole, seed=seed) for seed in range(5)]
    block = map_leaves(lambda *columns: torch.stack(columns), *batches)
    metrics = whole.update_block(block, lambda: stop)
    results = [single.update(batch) for batch in batches[:updates]]
    assert metrics["errors"].equal(torch.stack([one["errors"] for one in results]))
    assert len(metrics.get("actor_loss", ())) == updates // 2
    torch.testing.assert_close(whole.state_dict(), single.state_dict(), atol=0, rtol=0)
