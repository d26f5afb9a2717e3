"""A block is several batches, stacked. This turns one into updates, one batch at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from learners.interface import Batch, Metrics


def unstack(batches: Batch) -> Iterator[Batch]:
    columns = [unstack(x) if isinstance(x, Mapping) else x.unbind() for x in batches.values()]
    return (dict(zip(batches, batch, strict=True)) for batch in zip(*columns, strict=True))


def update_each(
    update: Callable[[Batch], Metrics], batches: Batch, should_stop: Callable[[], bool]
) -> Metrics:
    results: dict[str, list[Tensor]] = defaultdict(list)
    for batch in unstack(batches):
        for name, value in update(batch).items():
            results[name].append(value)
        if should_stop():
            break
    return {name: torch.stack(values) for name, values in results.items()}
