"""OmegaConf's `${key}` and `${oc.env:NAME}`, within a limit on the work that they may ask for."""

import re
from collections.abc import Mapping
from typing import Any

from offpolicy.config.documents import Bare
from offpolicy.config.values import free_form

MAX_INTERPOLATIONS = 10_000
REFERENCE = re.compile(r"\$\{\s*(?:[\w.]+:)?\s*(\.*)([\w.\[\]-]*)")


def resolved(tree: dict[str, Any], key: str) -> Any:
    """OmegaConf lets its parser's and its resolvers' errors through, of whatever kind."""
    from omegaconf import OmegaConf

    if _count(tree, tuple(key.split(".")), {}) > MAX_INTERPOLATIONS:
        raise ValueError(f"it takes more than {MAX_INTERPOLATIONS:,} interpolations")
    value = OmegaConf.select(OmegaConf.create(tree), key)
    if OmegaConf.is_config(value):
        value = free_form(OmegaConf.to_container(value, resolve=True))
    return Bare(value) if isinstance(value, str) else value


def _count(tree: Any, path: tuple[str, ...], known: dict[tuple[str, ...], int]) -> int:
    """OmegaConf resolves a reference anew each time, so a few levels can take all memory."""
    if path not in known:
        known[path], node = 0, tree  # a cycle is OmegaConf's to name
        for name in path:
            node = _members(node).get(name)
        inner = [(*path, name) for name in _members(node)]
        references = REFERENCE.findall(node) if isinstance(node, str) else []
        for dots, names in references:
            inner.append((*path[: -len(dots)], *re.findall(r"[\w-]+", names)))
        own = len(references) + len(node) // 1000 if isinstance(node, str) else 0  # for long texts
        known[path] = own + sum(_count(tree, one, known) for one in inner)
    return known[path]


def _members(node: Any) -> Mapping[str, Any]:
    if isinstance(node, list):
        return {str(index): item for index, item in enumerate(node)}
    return node if isinstance(node, Mapping) else {}
