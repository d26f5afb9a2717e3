"""What goes into an ONNX file: a policy with its stages, and the inputs and outputs they make."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from collectors.envs.spaces import Part, Spaces
from collectors.stages.base_policy import PROPOSAL, Base, BasePolicy
from collectors.stages.chunks import ActionChunks
from collectors.stages.stage import Stage
from collectors.support.tree import dotted
from learners.acting.policy import loaded_copy, plain_copy
from offpolicy.deploy.onnx_graph import InEnvUnits, WithHistory, WithStages, stage_in, state_size
from offpolicy.errors import ConfigError
from offpolicy.policies.trained import StagedPolicy

OUTPUT, STATE, NEXT_STATE = "action", "state", "next_state"


@dataclass
class Exported:
    policy: nn.Module
    spaces: Spaces  # the policy's
    stages: Sequence[Stage] = ()
    own_spaces: Spaces | None = None

    def __post_init__(self) -> None:
        self.own = self.own_spaces or self.spaces
        self.has_base = stage_in(self.stages, BasePolicy) is not None
        self.chunk = (chunks.length,) if (chunks := stage_in(self.stages, ActionChunks)) else ()
        if self.has_base and self.chunk:
            raise ConfigError(
                "a chunk of corrections needs the base policy's action in each of its steps, which "
                "one call of a file cannot have. Use load_policy"
            )

    @property
    def parts(self) -> tuple[Part, ...]:
        """Those of the inputs that are no state."""
        proposal = Part((PROPOSAL,), "vector", (len(self.own.low),), "float32")
        return (*self.own.actor, *[proposal] * self.has_base)

    @property
    def input_names(self) -> list[str]:
        """Of the parts. A graph's inputs and its outputs share one set of names."""
        taken = self.output_names + [STATE, NEXT_STATE] * bool(self.spaces.history)
        names = [part.name or "obs" for part in self.parts]
        return [f"obs.{name}" if name in taken else name for name in names]

    @property
    def output_names(self) -> list[str]:
        return [dotted(OUTPUT, *leaf.path) for leaf in self.own.leaves]

    def signature(self) -> Iterator[str]:
        """A line for each input and output."""

        def line(side: str, name: str, dtype: str, shape: tuple[int, ...]) -> str:
            return f"{side} {name}: {dtype} [{', '.join(map(str, ('batch', *shape)))}]"

        for name, part in zip(self.input_names, self.parts, strict=True):
            yield line("input", name, part.dtype, part.shape)
        for name, leaf in zip(self.output_names, self.own.leaves, strict=True):
            yield line("output", name, leaf.dtype, (*self.chunk, *leaf.shape))
        if self.spaces.history:
            state = "float32", (state_size(self.spaces),)
            yield f"{line('input', STATE, *state)}; zeros when an episode begins"
            yield f"{line('output', NEXT_STATE, *state)}; the next step's {STATE}"

    def graph(self) -> nn.Module:
        core = (WithHistory if self.spaces.history else InEnvUnits)(
            plain_copy(self.policy), self.spaces
        )
        return (WithStages(core, self.stages, self.own) if self.stages else core).eval()

    def staged_actions(self, steps: list[list[np.ndarray]]) -> Iterator[np.ndarray]:
        """What `load_policy` does with each step's inputs, which have one row."""

        def given_base(*_: object) -> Base:
            return Base(
                lambda obs: self.own.in_env_form(proposals[-1].reshape(self.own.action_shape)), ""
            )

        proposals: list[np.ndarray] = []
        stages = [
            replace(x, load=given_base) if isinstance(x, BasePolicy) else x for x in self.stages
        ]
        policy = StagedPolicy(loaded_copy(self.policy), stages, self.own, None)
        for arrays in steps:
            proposals.append(arrays[-1][0])
            obs = {part.name: x[0] for part, x in zip(self.own.actor, arrays, strict=False)}
            actions = [policy(obs.get("", obs)) for _ in range(*self.chunk or [1])]
            yield np.reshape([self.own.from_env_form(one) for one in actions], (len(actions), -1))
