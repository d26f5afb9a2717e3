"""What all stores have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from collectors.envs.spaces import Spaces, stored_structure
from offpolicy.collection.seeds import SAMPLER_SEED, seed_for
from offpolicy.config.schema import Config
from offpolicy.datasets.interface import Needs
from offpolicy.replay.buffer import buffer_from_ring
from offpolicy.replay.files import ReplayFileError, SavedBuffer
from offpolicy.replay.history import new_ring
from offpolicy.replay.layout import HistoryLayout, Layout
from offpolicy.replay.ring import Ring
from offpolicy.shared.fence import Fence
from offpolicy.storage.checkpoints import Checkpoints
from offpolicy.storage.format import unreadable
from offpolicy.storage.replay_copy import ReplayCopy


def layout_for(spaces: Spaces, fields: dict[str, Any] | None = None) -> Layout:
    obs, critic = stored_structure(spaces.actor), stored_structure(spaces.critic)
    layout = Layout(obs, spaces.stored_action, critic, fields)
    return (
        HistoryLayout(layout, spaces.history, spaces.history_actions) if spaces.history else layout
    )


class Store:
    stream: ClassVar[tuple[int, ...]] = ()  # sets its sampler's seed apart
    is_observed: ClassVar[bool] = True  # its rows count into the learner's statistics
    file: str | None = None  # in each checkpoint
    recent = 0.0  # the share of draws that lean to the newest rows

    def __init__(self, config: Config, needs: Needs, fields: dict[str, Any] | None = None) -> None:
        self.config, self.needs, self.fence = config, needs, Fence()
        self.layout = layout_for(needs.spaces, fields)

    def catch_up(self) -> None:
        """Before it is drawn from or saved."""

    def bytes_to_store_once(self) -> int:
        return 0

    def store_with(self, checkpoints: Checkpoints) -> None:
        pass

    def copy(self) -> ReplayCopy:
        with self.ring.lock:
            return ReplayCopy(self.ring, self.sampler, self.fence, self.needs.origin)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass

    def _begin_empty(self, capacity: int, path: Path | None = None) -> None:
        self._hold(new_ring(self.layout, capacity, path))

    def _hold(self, ring: Ring) -> None:
        settings, seed = self.config.replay, seed_for(self.config.seed, SAMPLER_SEED, *self.stream)
        exponent = settings.priority_exponent if settings.sampler == "prioritized" else None
        self.ring = ring
        self.buffer, self.sampler = buffer_from_ring(ring, seed, exponent)

    @contextmanager
    def _opened(self, path: Path) -> Iterator[SavedBuffer]:
        try:
            with SavedBuffer(path) as saved:
                if saved.layout.to_plain() != self.layout.to_plain():
                    raise ReplayFileError(f"{path} belongs to another run")
                yield saved
        except (OSError, MemoryError) as error:
            raise unreadable(path, error) from error
