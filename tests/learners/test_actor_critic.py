import pytest
import torch

from tests.learners.common import ALGORITHMS, EVERY_PART, make_batch, make_learner


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_restored_learner_makes_the_identical_next_update(algo):
    first, second = make_learner(algo, normalize_obs=True), make_learner(algo, normalize_obs=True)
    for seed in range(5):
        first.observe(make_batch(first, seed=seed))
        first.update(make_batch(first, seed=seed))
    second.load_state_dict(first.state_dict())
    results = []
    for learner in (first, second):
        learner.observe(make_batch(learner))
        results.append(learner.update(make_batch(learner)))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert all(tensor.grad is None for tensor in first.parameters())


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_algorithm_takes_every_part_and_resumes_exactly(algo):
    parts = EVERY_PART | {"atoms": None if algo == "discrete" else 11}
    learner, resumed = make_learner(algo, **parts), make_learner(algo, **parts)
    learner.observe(make_batch(learner, seed=1))
    before = learner.actor.mlp.layers[0].weight.clone()
    for _ in range(learner.settings.policy_delay):
        learner.update(make_batch(learner))
    moved = (learner.actor.mlp.layers[0].weight - before).abs().max().item()
    assert (before.shape, moved) == ((3, 8), pytest.approx(1e-4, rel=0.01))
    resumed.load_state_dict(learner.state_dict())
    results = []
    for one in (learner, resumed):
        one.observe(make_batch(one, seed=2))
        results.append([one.update(make_batch(one, seed=seed)) for seed in range(3, 7)])
    torch.testing.assert_close(*results, atol=0, rtol=0)
