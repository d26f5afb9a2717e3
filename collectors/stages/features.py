"""`env.features`: each picture is encoded once, as it arrives, and a vector takes its place."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from collectors.envs.spaces import Part, Spaces
from collectors.errors import UnusableEnvError
from collectors.stages.stage import Use
from collectors.stages.translating import TranslatingStage, Translator

if TYPE_CHECKING:
    from collectors.stages.encoders import FrozenEncoder


@dataclass(frozen=True)
class FrozenFeatures(TranslatingStage):
    name: str
    key = "env.features"
    cannot_serve: ClassVar[dict[Use, str]] = {
        "batched env": "cannot serve a batched env; encode its pictures in the task itself, or use "
        "algo.encoder",
    }

    @property
    def encoder(self) -> "FrozenEncoder":
        from collectors.stages.encoders import frozen_encoder  # it needs torch

        return frozen_encoder(self.name)

    def mark(self, inner: Spaces) -> str:
        return f"{self.name} with the weights {self.encoder.checksum}"

    def spaces(self, inner: Spaces) -> Spaces:
        if not (images := _images(inner)):
            raise UnusableEnvError(
                f"env.features encodes pictures, but the networks see none: {inner}. Set "
                "env.features=null, or give them the env's cameras"
            )
        vectors = {
            part: Part(part.path, "vector", (self.encoder.width(part),), "float32")
            for part in images
        }
        sides = (tuple(vectors.get(x, x) for x in side) for side in (inner.actor, inner.critic))
        return replace(inner, actor=next(sides), critic=next(sides))

    def translator(self, inner: Spaces) -> Translator:
        return _Encoding(self.encoder, _images(inner))


def _images(spaces: Spaces) -> list[Part]:
    return [part for part in dict.fromkeys(spaces.actor + spaces.critic) if part.kind == "image"]


class _Encoding(Translator):
    def __init__(self, encoder: "FrozenEncoder", images: list[Part]) -> None:
        self._encoder, self._images = encoder, images

    def observe(self, obs: Any) -> Any:
        parts = obs if isinstance(obs, dict) else {"": obs}
        pictures = {part: parts[part.name] for part in self._images if part.name in parts}
        parts = parts | self._encoder.encode(pictures)
        return parts.get("", parts)
