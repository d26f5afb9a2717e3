"""Every release's keys, presets, flags and functions stay. Add to these tests; never edit one."""

import argparse
import inspect
import re
from functools import reduce

import pytest

import offpolicy
from offpolicy.commands.main import COMMANDS
from offpolicy.config.schema import Config, value_of
from offpolicy.config.sources import presets
from offpolicy.config.values import convert
from tests.stored.promises import Release


@pytest.fixture(params=[1, 2])
def interface(request):
    return Release(request.param).interface


def test_a_key_keeps_its_default_and_its_choices(interface):
    for key, promised in interface["keys"].items():
        default, choices = promised.values()
        assert value_of(Config(), key) == convert(key, default) == default, key
        assert [convert(key, choice) for choice in choices] == choices


def test_presets_and_flags_keep_their_names(interface):
    assert set(interface["presets"]) <= presets().keys()
    for name, flags in interface["flags"].items():
        COMMANDS[name].add_arguments(parser := argparse.ArgumentParser())
        assert set(flags) <= set(re.findall(r"-[-\w]+", parser.format_help()))


def test_a_function_keeps_its_arguments_and_any_new_one_is_optional(interface):
    for name, before in interface["python"].items():
        member = reduce(getattr, name.split("."), offpolicy)
        assert name.partition(".")[0] in offpolicy.__all__
        if before is not None:
            now = list(map(described, inspect.signature(member).parameters.values()))
            by_position = [one for one in before if "POSITIONAL" in one]
            assert now[: len(by_position)] == by_position, name
            assert set(before) <= set(now), name
            assert all(" = " in one or "VAR_" in one for one in set(now) - set(before)), name


def described(one):
    return f"{one.name} {one.kind.name}" + f" = {one.default!r}" * (one.default is not one.empty)
