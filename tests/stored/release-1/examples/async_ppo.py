"""PPO on Pendulum, with a collector process that hands rollouts over through the rollout ring.

python examples/async_ppo.py [ROLLOUTS]
"""

import sys

import gymnasium as gym
import torch
from torch import nn

from offpolicy import RolloutRingBuffer

ENVS, STEPS, GAMMA, LAMBDA = 16, 200, 0.9, 0.95  # a rollout is one episode of each env


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.value = (
            nn.Sequential(
                nn.Linear(3, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1)
            )
            for _ in range(2)
        )
        self.log_std = nn.Parameter(torch.zeros(1))

    def forward(self, obs):
        return torch.distributions.Normal(self.mean(obs), self.log_std.exp(), validate_args=False)


@torch.no_grad()
def collect(ring, agent):
    """The agent's weights are shared, so each step uses the learner's latest."""
    torch.set_num_threads(1)
    torch.manual_seed(1)
    envs = gym.make_vec("Pendulum-v1", ENVS)
    envs.reset(seed=0)
    while True:
        slot, (obs, _) = ring.write_buffer, envs.reset()
        for t in range(STEPS):
            policy = agent(torch.from_numpy(obs))
            actions = policy.sample()
            slot["obs"][:, t], slot["actions"][:, t] = obs, actions.numpy()
            slot["log_probs"][:, t] = policy.log_prob(actions)[:, 0].numpy()
            obs, slot["rewards"][:, t], terminated, truncated, _ = envs.step(actions.numpy())
            slot["dones"][:, t], slot["truncated"][:, t] = terminated | truncated, truncated
        slot["last_obs"][:] = obs
        ring.signal_write_done()


@torch.no_grad()
def advantages_and_returns(agent, rollout):
    """Pendulum only ever ends by its time limit, so the last observation always bootstraps."""
    values = agent.value(torch.cat([rollout["obs"], rollout["last_obs"][:, None]], 1))[..., 0]
    advantages = 0.1 * rollout["rewards"] + GAMMA * values[:, 1:] - values[:, :-1]
    for t in reversed(range(STEPS - 1)):
        advantages[:, t] += GAMMA * LAMBDA * advantages[:, t + 1]
    return (advantages - advantages.mean()) / advantages.std(), advantages + values[:, :-1]


def learn(agent, optimizer, rollout):
    columns = [rollout[name] for name in ("obs", "actions", "log_probs")]
    columns = [
        column.flatten(0, 1) for column in (*columns, *advantages_and_returns(agent, rollout))
    ]
    for _ in range(10):
        for rows in torch.randperm(ENVS * STEPS).split(400):
            obs, actions, log_probs, advantages, returns = (column[rows] for column in columns)
            ratio = (agent(obs).log_prob(actions)[:, 0] - log_probs).exp()
            gain = torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
            optimizer.zero_grad()
            ((agent.value(obs)[:, 0] - returns).square().mean() - gain).backward()
            optimizer.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    agent = Agent().share_memory()
    optimizer = torch.optim.Adam(agent.parameters(), 1e-3)
    ring = RolloutRingBuffer(ENVS, STEPS, obs_dim=3, action_dim=1, num_slots=1)
    context = torch.multiprocessing.get_context("spawn")
    context.Process(target=collect, args=(ring, agent), daemon=True).start()
    for number in range(1, int(sys.argv[1] if sys.argv[1:] else 100) + 1):
        if not ring.wait_for_data(timeout=60):
            sys.exit("the collector has stopped")
        rollout = ring.read_torch("cpu")
        ring.advance_read()
        learn(agent, optimizer, rollout)
        score = rollout["rewards"].sum(1).mean()
        print(f"rollout {number}, {ring.dropped} dropped, return {score:.0f}")
