"""Writes docs/api.md from the docstrings of `offpolicy.__all__`."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import offpolicy

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
HEAD = "# API reference\n\nThese are all the public names. This page is made from their docstrings."
# Of a learner's many methods, those that a subclass may rely on.
FOR_SUBCLASSES = (
    *("compute_target", "compute_critic_loss", "compute_actor_loss", "augment", "states"),
    *("policy_actions", "q_values", "target_q_values", "features", "set_progress"),
)


def described(name: str, value: Any) -> str:
    signature = inspect.signature(value)
    plain = [
        one.replace(annotation=one.empty)
        for one in signature.parameters.values()
        if one.name != "self"
    ]
    return f"`{name}{inspect.Signature(plain)}`\n\n{inspect.getdoc(value)}"


def methods(kind: type) -> Iterator[str]:
    if kind in (offpolicy.SAC, offpolicy.TD3):
        yield from FOR_SUBCLASSES if kind is offpolicy.SAC else ()
        return
    for name in vars(kind):
        if inspect.isroutine(one := getattr(kind, name)) and one.__doc__ and name[0] != "_":
            yield name


def sections() -> Iterator[str]:
    yield HEAD
    for name in sorted(
        offpolicy.__all__, key=lambda name: (name[0].isupper(), name != "train", name)
    ):
        value = getattr(offpolicy, name)
        is_error = isinstance(value, type) and issubclass(value, Exception)
        yield f"## {name}\n\n{inspect.getdoc(value) if is_error else described(name, value)}"
        for method in methods(value) if isinstance(value, type) and not is_error else ():
            yield f"### {name}.{method}\n\n{described(method, getattr(value, method))}"


def page() -> str:
    return "\n\n".join(sections()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
