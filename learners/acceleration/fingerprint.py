"""What a step with a user's code in it computes, if one fixed graph can stand for it.

The cache knows such a step by its graph and not by its files. That also covers the helpers that it
imports, and the values that it reads from anywhere.
"""

import copy
from operator import attrgetter
from typing import Any

import torch

from learners.acceleration.graph import Steppable, batch_like, batch_tensors, step_variants, trace
from learners.acceleration.python_state import differing, digest, users_values
from learners.interface import Batch


class UntraceableError(RuntimeError):
    pass


def fingerprint(learner: Steppable, batch: Batch) -> str:
    """Empty for our own steps. It raises if a graph would not do all that the step does."""
    if not learner.has_users_code:
        return ""
    scratch: Any = copy.deepcopy(learner)
    del scratch.updates  # a graph would hold its present value for good
    tensors = scratch.tensors()
    scratch.set_progress(0.0)
    before, first = users_values(scratch), _graphs(scratch, batch)
    for name in differing(before, users_values(scratch)):
        raise UntraceableError(f"it changes {name}; keep that in a buffer")

    # Between steps, a run calls these too.
    scratch.updates = learner.updates
    scratch.observe(batch_like(batch, [tensor.cpu() for tensor in batch_tensors(batch)]))
    scratch.set_progress(1.0)
    for name, tensor in scratch.tensors().items():
        if tensor is not tensors.get(name):
            raise UntraceableError(f"it assigns to {name}; change that in place, with copy_")
    if _graphs(scratch, batch) != first:
        raise UntraceableError("it reads a Python value that changes; keep that in a buffer")
    return first


def _graphs(learner: Steppable, batch: Batch) -> str:
    lines = []
    for variant in step_variants(learner):
        try:
            module, names = trace(learner, batch, variant)
        except AttributeError as error:
            if error.name != "updates":
                raise
            cause = "it reads self.updates; override set_progress, and fill a buffer there"
            raise UntraceableError(cause) from None
        except RuntimeError as error:
            if "tracing tensor" not in str(error):
                raise
            cause = "it reads a tensor's value, as `if`, `float` and `item` do; use torch.where"
            raise UntraceableError(cause) from None
        lines += [module.code, *names]
        for node in module.graph.nodes:
            if _draws(module, node):
                raise UntraceableError(f"it draws random numbers in {node.target}")
            if node.op == "get_attr":
                lines.append(digest(attrgetter(node.target)(module)))
    return "\n".join(lines)


def _draws(module: torch.fx.GraphModule, node: torch.fx.Node) -> bool:
    """Recurrent and attention kernels have the tag for their dropout, also where that is off."""
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    named = node.normalized_arguments(module, normalize_to_only_use_kwargs=True)
    return not named or named.kwargs.get("dropout_p", named.kwargs.get("dropout")) != 0
