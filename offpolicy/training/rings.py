"""The form of a run's rings, and what belongs to each."""

from dataclasses import dataclass

from collectors.chunk import CORRECTED
from collectors.envs.spaces import Spaces, stored_structure
from collectors.support.tree import spec
from offpolicy.config.schema import Config
from offpolicy.replay.buffer import ReplayBuffer, buffer_from_ring
from offpolicy.replay.layout import HistoryLayout, Layout
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampling.sampler import Sampler


@dataclass(frozen=True)
class Replay:
    buffer: ReplayBuffer
    ring: Ring
    sampler: Sampler


def layout_for(spaces: Spaces, marks_corrections: bool = False) -> Layout:
    obs, critic = stored_structure(spaces.actor), stored_structure(spaces.critic)
    fields = {CORRECTED: spec((), bool)} if marks_corrections else None
    layout = Layout(obs, spaces.stored_action, critic, fields)
    return (
        HistoryLayout(layout, spaces.history, spaces.history_actions) if spaces.history else layout
    )


def replay_from_ring(ring: Ring, config: Config, seed: int) -> Replay:
    exponent = config.replay.priority_exponent if config.replay.sampler == "prioritized" else None
    buffer, sampler = buffer_from_ring(ring, seed, exponent)
    return Replay(buffer, ring, sampler)
