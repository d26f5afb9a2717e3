"""The layers that read an image: convolutions, and then a summary."""

from torch import nn

IMAGE_FEATURES = 50  # as in DrQ (Kostrikov et al. 2020)
IMAGE_CHANNELS = 32


class HalvingConv(nn.Conv2d):
    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__(channels, IMAGE_CHANNELS, 3, stride=2, padding=1)
        self.output_size = ((height + 1) // 2, (width + 1) // 2)


class Convolutions(nn.Sequential):
    """Strided ones, down to at most 8x8. The result is flat, and `width` long."""

    def __init__(self, channels: int, height: int, width: int) -> None:
        layers: list[nn.Module] = []
        while not layers or max(height, width) > 8:
            layers += [convolution := HalvingConv(channels, height, width), nn.ReLU()]
            channels, (height, width) = IMAGE_CHANNELS, convolution.output_size
        super().__init__(*layers, nn.Flatten())
        self.width = channels * height * width


def summary(width: int) -> nn.Sequential:
    """It is bounded, so that the trunk's inputs keep their size while the convolutions learn."""
    return nn.Sequential(nn.Linear(width, IMAGE_FEATURES), nn.LayerNorm(IMAGE_FEATURES), nn.Tanh())


def image_encoder(channels: int, height: int, width: int) -> nn.Sequential:
    convolutions = Convolutions(channels, height, width)
    return nn.Sequential(*convolutions, *summary(convolutions.width))
