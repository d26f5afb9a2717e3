"""A reward for a real robot, which has no simulator to say that it has succeeded.

`fit` trains a classifier on the frozen features of pictures with and without a success. The wrapper
pays 1 and ends the episode when it sees one:

    env.wrappers: [examples.success_classifier:ClassifiedSuccess: {file: success.npz}]
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from offpolicy import load_features

Pictures = Mapping[str, np.ndarray]  # of one moment, by camera


def _vector(features: Pictures) -> np.ndarray:
    return np.concatenate([features[camera] for camera in sorted(features)])


def fit(labelled: Iterable[tuple[Pictures, bool]], encoder: str, file: Path) -> None:
    """Logistic regression. Give it near misses too, or the policy will find them."""
    encode = load_features(encoder)
    vectors, labels = zip(
        *((_vector(encode(seen)), label) for seen, label in labelled), strict=True
    )
    inputs, targets = torch.tensor(np.array(vectors)), torch.tensor(labels).float()
    mean, spread = inputs.mean(0), inputs.std(0) + 1e-3
    layer = torch.nn.Linear(inputs.shape[1], 1)
    optimizer = torch.optim.AdamW(layer.parameters(), lr=0.01, weight_decay=0.1)
    for _ in range(500):
        logits = layer((inputs - mean) / spread)[:, 0]
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, targets).backward()
        optimizer.step()
    weights = layer.weight.detach()[0] / spread
    np.savez(file, encoder=encoder, weights=weights, bias=layer.bias.item() - weights @ mean)


class ClassifiedSuccess(gym.Wrapper):
    def __init__(self, env: gym.Env, file: str, threshold: float = 0.9) -> None:
        super().__init__(env)
        with np.load(file) as stored:
            self._encode = load_features(str(stored["encoder"]))
            self._weights, self._bias = stored["weights"], stored["bias"]
        self._least_logit = np.log(threshold / (1 - threshold))

    def step(self, action: Any) -> Any:
        obs, _, _, truncated, info = self.env.step(action)
        logit = _vector(self._encode(obs["pixels"])) @ self._weights + self._bias
        success = bool(logit > self._least_logit)
        return obs, float(success), success, truncated, info | {"is_success": success}
