import torch

from learners.optim import Adam, polyak_update
from tests.learners.common import make_batch, make_learner

T = torch.tensor


def test_adam_and_polyak_agree_with_their_references():
    ours, theirs, target = (torch.nn.Linear(3, 1) for _ in range(3))
    theirs.load_state_dict(ours.state_dict())
    adam, reference = Adam(ours.parameters()), torch.optim.Adam(theirs.parameters(), 0.1)
    for inputs in torch.randn(5, 4, 3):
        adam.minimize(ours(inputs).square().mean(), T(0.1))
        reference.zero_grad()
        theirs(inputs).square().mean().backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    expected = 0.75 * target.weight + 0.25 * ours.weight
    polyak_update(target, ours, T(0.25))
    torch.testing.assert_close(target.weight, expected)


def test_the_moments_of_dead_units_never_become_denormal():
    learner = make_learner("td3")
    learner.critic.mlp.layers[0].bias.data.fill_(-100)
    learner.critic_optimizer.mean_0.fill_(1e-29)
    batch = make_batch(learner)
    for _ in range(300):
        learner.update(batch)
        smallest = learner.critic_optimizer.mean_0.min()
        assert smallest == 0 or smallest > torch.finfo().tiny


def test_decaying_weights_of_dead_units_reach_zero():
    learner = make_learner("td3", weight_decay=1.0)
    first = learner.critic.mlp.layers[0]
    first.bias.data.fill_(-100)
    first.weight.data.fill_(1.01e-30)
    for _ in range(150):
        learner.update(make_batch(learner))
    assert not first.weight.any()
