import numpy as np
import pytest
import torch

from collectors.support.tree import map_leaves
from learners.acting.policy import (
    NumpyPolicy,
    TorchPolicy,
    acting_copy,
    loaded_copy,
    packed_weights,
)
from tests.envs import OBSERVATION_SPACES
from tests.learners.common import ALGORITHMS, make_batch, make_learner


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("name", OBSERVATION_SPACES)
def test_a_collectors_copy_acts_as_the_learners_policy(algo, name):
    parts = {"network": "residual", "hidden": (8, 12, 10)} if name == "nested" else {}
    learner = make_learner(algo, OBSERVATION_SPACES[name], normalize_obs=True, **parts)
    batch, copy = make_batch(learner), acting_copy(learner.policy())
    learner.observe(batch)
    learner.update(batch)
    learner.update(batch)
    copy.load(packed_weights(learner.policy()).numpy())
    assert isinstance(copy, NumpyPolicy) is (name not in ("channels last", "image and vector"))
    obs = map_leaves(torch.Tensor.numpy, batch["obs"])
    for noise in (None, torch.randn(16, learner.spaces.action_dim)):
        found = copy(obs, None if noise is None else noise.numpy())
        np.testing.assert_allclose(found, learner.policy()(batch["obs"], noise).detach(), atol=1e-5)


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("name", ["image and vector", "nested"])
def test_a_copy_for_another_device_takes_and_gives_tensors_there(algo, name):
    learner = make_learner(algo, OBSERVATION_SPACES[name], normalize_obs=True)
    copy = acting_copy(learner.policy(), "meta")
    copy.load(packed_weights(learner.policy()).numpy())
    obs = map_leaves(lambda values: values.to("meta"), make_batch(learner)["obs"])
    actions = copy(obs, np.zeros((16, learner.spaces.action_dim), np.float32))
    assert (actions.is_meta, len(actions)) == (True, 16)


def test_a_trunk_without_a_numpy_form_acts_in_torch():
    learner = make_learner("sac")
    learner.actor.mlp.layer_norm = True
    obs, copy = make_batch(learner)["obs"], loaded_copy(learner.policy())
    assert isinstance(copy, TorchPolicy)
    np.testing.assert_allclose(copy(obs.numpy()), learner.policy()(obs).detach(), atol=1e-6)
