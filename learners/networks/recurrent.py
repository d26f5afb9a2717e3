"""`algo.encoder=gru`: reads a history step by step, from a state of zeros."""

from typing import Any

import torch
from torch import Tensor, nn

from learners.networks.images import IMAGE_FEATURES, image_encoder
from learners.networks.inputs import Features, Inputs, image_shape

STATE_WIDTH = 64


class RecurrentEncoder(nn.Module):
    """It gives the last state, and beside it the newest step, which so need not be remembered.

    The cell (Cho et al. 2014) is written out, so that it is traced, captured and exported as the
    other layers are. It computes what `torch.nn.GRU` does.
    """

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.steps = steps = [*inputs.dense_parts, *inputs.image_parts][0].shape[0]
        self.dense_widths = [part.width for part in inputs.dense_parts]
        shapes = map(image_shape, inputs.image_parts)
        self.frame_shapes = [(channels // steps, *sides) for channels, *sides in shapes]
        self.images = nn.ModuleList(
            image_encoder(shape, inputs.bf16) for shape in self.frame_shapes
        )
        step_width = inputs.width // steps + IMAGE_FEATURES * len(self.images)
        self.from_input = nn.Linear(step_width, 3 * STATE_WIDTH)
        self.from_state = nn.Linear(STATE_WIDTH, 3 * STATE_WIDTH)
        self.width = STATE_WIDTH + step_width
        layer: Any
        for layer in self.modules():  # for `size_of`
            layer.output_places = steps * getattr(layer, "output_places", 1)

    def forward(self, features: Features) -> list[Tensor]:
        dense = [] if features.vector is None else features.vector.split(self.dense_widths, dim=1)
        columns = [x.unflatten(1, (self.steps, -1)) for x in dense]
        for encode, shape, image in zip(
            self.images, self.frame_shapes, features.images, strict=True
        ):
            columns.append(encode(image.reshape(-1, *shape)).view(-1, self.steps, IMAGE_FEATURES))
        sequence = torch.cat(columns, dim=2)

        state = sequence.new_zeros(sequence.shape[0], STATE_WIDTH)
        for given in self.from_input(sequence).unbind(1):
            reset, keep, new = given.chunk(3, dim=1)
            own_reset, own_keep, own_new = self.from_state(state).chunk(3, dim=1)
            candidate = (new + (reset + own_reset).sigmoid() * own_new).tanh()
            state = candidate + (keep + own_keep).sigmoid() * (state - candidate)
        return [state, sequence[:, -1]]
