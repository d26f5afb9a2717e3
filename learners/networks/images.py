"""The layers that read an image: convolutions, and then a summary."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

IMAGE_FEATURES = 50  # as in DrQ (Kostrikov et al. 2020)
IMAGE_CHANNELS = 32


class HalvingConv(nn.Conv2d):
    def __init__(self, channels: int, height: int, width: int, bf16: bool) -> None:
        super().__init__(channels, IMAGE_CHANNELS, 3, stride=2, padding=1)
        self.output_size = ((height + 1) // 2, (width + 1) // 2)
        self.output_places = self.output_size[0] * self.output_size[1]  # for `size_of`
        self.bf16 = bf16

    def forward(self, x: Tensor) -> Tensor:
        dtype = torch.bfloat16 if self.bf16 else torch.float32
        assert self.bias is not None
        return nn.functional.conv2d(x.to(dtype), self.weight.to(dtype), self.bias.to(dtype), 2, 1)


class FlatFloats(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.flatten(1).float()


def image_encoder(shape: Sequence[int], bf16: bool) -> nn.Sequential:
    """Strided convolutions down to at most 8x8, and then `IMAGE_FEATURES` features."""
    channels, height, width = shape
    layers: list[nn.Module] = []
    while not layers or max(height, width) > 8:
        layers += [convolution := HalvingConv(channels, height, width, bf16), nn.ReLU()]
        channels, (height, width) = IMAGE_CHANNELS, convolution.output_size
    summary = nn.Linear(channels * height * width, IMAGE_FEATURES)
    # The features are bounded, so that the trunk's inputs keep their size while the layers learn.
    return nn.Sequential(*layers, FlatFloats(), summary, nn.LayerNorm(IMAGE_FEATURES), nn.Tanh())
