import re
import runpy
import sys
from pathlib import Path
from types import ModuleType

import pytest
import yaml

import offpolicy
from offpolicy.commands.main import main
from offpolicy.config.schema import SETTINGS, Config, value_of
from offpolicy.config.sources import presets
from tests.helpers import ROOT

PAGES = {page.name: page for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
WITH_EXAMPLES = sorted(name for name, page in PAGES.items() if "```python" in page.read_text())
RELEASED = "".join(page.read_text() for page in ROOT.glob("tests/stored/release-*/docs.md"))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name == "replay.md" else pytest.mark.slow)
        for name in WITH_EXAMPLES
    ],
)
def test_the_examples_run(name, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", PAGES[name].read_text(), re.DOTALL)
    if name != "replay.md" and all(block in RELEASED for block in blocks):
        pytest.skip("the release's tests run these same examples")
    monkeypatch.setitem(sys.modules, "__main__", script := ModuleType("__main__"))
    code, names = "\n".join(blocks), vars(script)
    exec(compile(code, name, "exec"), names)
    assert names.keys() & set(offpolicy.__all__)


def test_the_config_reference_has_every_key_with_its_default_and_every_preset():
    text = PAGES["config.md"].read_text()
    listed = dict(re.findall(r"^\| `([\w.]+)` \| `(.*?)` \|", text, re.MULTILINE))
    assert {key: yaml.safe_load(default) for key, default in listed.items()} == {
        key: value_of(Config(), key) for key in SETTINGS
    }
    assert [name for name in presets() if f"`{name}`" not in text] == []


@pytest.mark.parametrize("name", sorted(PAGES))
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_api_reference_is_that_of_the_docstrings():
    made = runpy.run_path(str(ROOT / "scripts" / "api_reference.py"))["page"]()
    assert PAGES["api.md"].read_text() == made
    assert "\nNone\n" not in made


@pytest.mark.slow
def test_the_tutorials_commands_run():
    blocks = re.findall(r"```(\w+)\n(.*?)```", PAGES["tutorial.md"].read_text(), re.DOTALL)
    for kind, text in blocks:
        if kind != "sh":
            Path(f"puck.{kind}").write_text(text)
        for _, command, *words in map(str.split, text.splitlines() if kind == "sh" else ()):
            short = ["train.total_steps=1100", "compile=false"] * (command == "train")
            assert main([command, *words, *short]) == 0
    assert Path("puck.onnx").exists()
