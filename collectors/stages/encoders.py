"""The frozen networks that `env.features` may name. A process loads each once."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from collectors.envs.describe import picture_part
from collectors.envs.lookup import import_user_module
from collectors.envs.spaces import Part
from collectors.errors import UnusableEnvError
from collectors.support.triton_first import import_triton

TIMM = "timm"
STRIDE = 8  # pixels from one cell of the chosen map to the next


@cache
def frozen_encoder(name: str) -> "FrozenEncoder":
    module, _, attribute = name.partition(":")
    import_triton()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # weights that are drawn must be the same in every process
        return FrozenEncoder(name, TimmFeatures(attribute) if module == TIMM else _users(name))


def load_features(name: str) -> Callable[[Mapping[str, np.ndarray]], dict[str, np.ndarray]]:
    """The encoder that `env.features` names, as a function from one step's pictures to features.

    Both are dicts by camera. In an env's wrapper it costs nothing, since the run reuses its result.
    """
    encoder = frozen_encoder(name)

    def encode(pictures: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return encoder.encode(
            {picture_part(key, x.shape, x.dtype): x for key, x in pictures.items()}
        )

    return encode


def _users(name: str) -> nn.Module:
    module, _, attribute = name.partition(":")
    imported = import_user_module(module, "env.features")
    try:
        network = getattr(imported, attribute)()
    except Exception as error:
        raise UnusableEnvError(
            f"env.features={name} cannot be built without arguments: {error!r}"
        ) from error
    if not isinstance(network, nn.Module):
        raise UnusableEnvError(f"env.features={name} must give a torch.nn.Module")
    return network


class FrozenEncoder(nn.Module):
    """Its network gets floats as [batch, channels, height, width], with bytes scaled to [0, 1]."""

    def __init__(self, name: str, network: nn.Module) -> None:
        super().__init__()
        self.name, self.network = name, network.eval().requires_grad_(False)
        digest = hashlib.sha256()
        for tensor in network.state_dict().values():
            digest.update(tensor.double().numpy().tobytes())
        self.checksum = digest.hexdigest()[:16]
        self._latest: dict[Any, tuple[np.ndarray, np.ndarray]] = {}  # a batch and its features

    def forward(self, pictures: Tensor, part: Part) -> Tensor:
        pictures = pictures.float() if part.standardized else pictures.float() / 255
        if len(part.shape) == 2:
            pictures = pictures[:, None]
        elif part.channels_last:
            pictures = pictures.permute(0, 3, 1, 2)
        return self.network(pictures).flatten(1).float()

    def width(self, part: Part) -> int:
        try:
            if len(part.shape) > 3:
                raise ValueError("it is a stack of pictures; use env.history instead")
            if part.standardized and isinstance(self.network, TimmFeatures):
                raise ValueError("timm's models take pictures of bytes")
            return len(self.encode({part: np.zeros(part.shape, part.dtype)})[part.name])
        except Exception as error:
            raise UnusableEnvError(
                f"env.features={self.name} cannot encode the picture {part.name} {part.shape}: "
                f"{error}"
            ) from error

    @torch.inference_mode()
    def encode(self, pictures: dict[Part, np.ndarray]) -> dict[str, np.ndarray]:
        """One step's, by name. Cameras of one kind go through together."""
        alike, features = defaultdict(list), dict[str, np.ndarray]()
        for part in pictures:
            alike[part.shape, part.dtype, part.standardized].append(part)
        for kind, parts in alike.items():
            parts.sort(key=lambda part: part.name)
            batch = np.array([pictures[one] for one in parts], parts[0].dtype)
            # A reward wrapper may just have had the same pictures encoded.
            if kind not in self._latest or not np.array_equal(batch, self._latest[kind][0]):
                self._latest[kind] = batch, self(torch.tensor(batch), parts[0]).numpy()
            names = [part.name for part in parts]
            features.update(zip(names, self._latest[kind][1].copy(), strict=True))
        return features


class TimmFeatures(nn.Module):
    """For each channel of one of the model's maps: its mean, and its moments along both axes.

    The mean alone says what is in the picture, but a robot must also know where. Later maps are
    too coarse for that.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        try:
            import timm

            self.model: Any = timm.create_model(name, pretrained=True, num_classes=0)
        except Exception as error:
            raise UnusableEnvError(
                f"env.features={TIMM}:{name} cannot be loaded: {error}. It needs timm, with a "
                "torchvision that is built for your torch, and the weights from huggingface.co. "
                "For a machine that is offline, copy ~/.cache/huggingface from one that is not"
            ) from error
        settings = self.model.pretrained_cfg
        self._size = settings["input_size"][1:] if settings.get("fixed_input_size") else None
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(settings[statistic]).view(-1, 1, 1))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        blank = torch.zeros(1, *settings["input_size"])
        with torch.no_grad():
            maps = self.model.eval().forward_intermediates(blank, intermediates_only=True)
        misses = [abs(math.log(blank.shape[-1] / one.shape[-1] / STRIDE)) for one in maps]
        self._index = min(reversed(range(len(maps))), key=misses.__getitem__)

    def forward(self, pictures: Tensor) -> Tensor:
        if self._size:
            pictures = nn.functional.interpolate(pictures, self._size, mode="bilinear")
        inputs = (pictures - self.mean) / self.std
        (maps,) = self.model.forward_intermediates(
            inputs, indices=[self._index], stop_early=True, intermediates_only=True
        )
        down, across = (torch.linspace(-1, 1, side) for side in maps.shape[2:])
        moments = maps, maps * across, maps * down[:, None]
        return torch.cat([one.mean((2, 3)) for one in moments], dim=1)
