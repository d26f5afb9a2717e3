"""A block is several batches, stacked. This turns one into updates, one batch at a time."""

import numbers
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from learners.interface import Batch, Metrics


class LazyBatch(Mapping[str, Any]):
    """The batch `build(sources)`, built when it is first read.

    A CUDA graph holds the building too, so for given shapes `build` must always do the same. Of a
    block, each source has an equal share of its first dimension for each of the `count` batches.
    """

    def __init__(
        self, sources: Batch, build: Callable[[Batch], Batch] = dict, count: int = 1
    ) -> None:
        self.sources, self.build, self.count = sources, build, count

    @classmethod
    def of(cls, batch: Batch) -> "LazyBatch":
        return batch if isinstance(batch, cls) else cls(batch, count=len(batch["rewards"]))

    @cached_property
    def _built(self) -> Batch:
        return self.build(self.sources)

    def __getitem__(self, name: str) -> Any:
        return self._built[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._built)

    def __len__(self) -> int:
        return len(self._built)


def unstack(batches: Batch) -> Iterator[Batch]:
    columns = [unstack(x) if isinstance(x, Mapping) else x.unbind() for x in batches.values()]
    return (dict(zip(batches, batch, strict=True)) for batch in zip(*columns, strict=True))


def as_metrics(results: Mapping[str, Any] | None, device: torch.device) -> Metrics:
    """From what a user's code returned. Copies, since they may be tensors that it reuses."""
    metrics = {}
    for name, value in (results or {}).items():
        if isinstance(value, numbers.Real):  # a CUDA graph cannot hold a copy from the host
            metrics[name] = torch.full((), float(value), device=device)
        else:
            value = torch.as_tensor(value, dtype=torch.float32, device=device).detach()
            metrics[name] = value.clone() if name == "errors" else value.mean()
    return metrics


def update_each(
    update: Callable[[Any], Metrics], batches: Iterable[Any], should_stop: Callable[[], bool]
) -> Metrics:
    results: dict[str, list[Tensor]] = defaultdict(list)
    for batch in batches:
        for name, value in update(batch).items():
            results[name].append(value)
        if should_stop():
            break
    return {name: torch.stack(values) for name, values in results.items()}
