"""`algo.shared_encoder`: one encoder for both sides, which the critics train (Yarats et al. 2021).

It belongs to the policy's inputs, and so is published, evaluated and exported with the actor.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from learners.interface import Observation, Part, Spaces
from learners.networks.encoders import EncodedInputs, whole_encoder
from learners.networks.images import image_encoder
from learners.networks.inputs import Features, Inputs, image_shape
from learners.settings import Settings


class SharedInputs(EncodedInputs):
    """It holds an encoder for each image, or one that reads the whole observation."""

    def __init__(self, parts: Sequence[Part], settings: Settings) -> None:
        super().__init__(parts, settings)
        self.whole = whole = whole_encoder(self, settings)
        images = [] if whole else self.image_parts
        self.image_encoders = nn.ModuleList(
            image_encoder(image_shape(part), self.bf16) for part in images
        )
        self.vector_width = whole.width if whole else self.width
        self.image_count = len(images)

    def forward(self, obs: Observation, shifts: Tensor | None = None) -> Features:
        features = super().forward(obs, shifts)
        if self.whole is not None:
            return Features(torch.cat(self.whole(features), dim=1), [])
        pairs = zip(self.image_encoders, features.images, strict=True)
        return Features(features.vector, [encode(image) for encode, image in pairs])

    def for_sides(self, own: Features, critics: Features) -> tuple[Features, Features]:
        """Only the critics' loss trains the encoder."""
        return own.detach(), Features(critics.vector, own.images)


class BesideShared(EncodedInputs):
    """Privileged critics' own parts. Their images are the actor's, which are encoded already."""

    def __init__(self, parts: Sequence[Part], settings: Settings, shared: SharedInputs) -> None:
        super().__init__([part for part in parts if part.kind != "image"], settings)
        self.vector_width, self.image_count = self.width, shared.image_count


def actor_inputs(spaces: Spaces, settings: Settings) -> Inputs:
    shares = settings.shared_encoder and _has_encoder(spaces, settings)
    return (SharedInputs if shares else Inputs)(spaces.actor, settings)


def privileged_inputs(spaces: Spaces, settings: Settings, actors: Inputs) -> Inputs | None:
    if spaces.critic and isinstance(actors, SharedInputs):
        return BesideShared(spaces.critic, settings, actors)
    return Inputs(spaces.critic, settings) if spaces.critic else None


def sharing_problem(spaces: Spaces, settings: Settings) -> str | None:
    if not (settings.shared_encoder and spaces.critic and _has_encoder(spaces, settings)):
        return None
    if settings.encoder == "auto" and _images(spaces.actor) == _images(spaces.critic):
        return None
    return (
        "algo.shared_encoder has the critics train the actor's encoder, so they must see just "
        f"what it reads, but the env has {spaces}. Set algo.shared_encoder=false, or correct "
        "env.critic_keys"
    )


def _has_encoder(spaces: Spaces, settings: Settings) -> bool:
    return settings.encoder != "auto" or bool(_images(spaces.actor))


def _images(parts: Sequence[Part]) -> list[Part]:
    return [part for part in parts if part.kind == "image"]
