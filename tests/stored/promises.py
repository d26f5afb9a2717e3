"""What a release documented."""

import json
import re
from pathlib import Path

SHORT = [
    *("train.total_steps=60", "train.learning_starts=20", "replay.capacity=1000"),
    *("eval.episodes=1", "eval.max_steps=5", "compile=false", "collectors.count=0"),
]


class Release:
    def __init__(self, number):
        self.folder = Path(__file__).parent / f"release-{number}"
        self.interface = json.loads((self.folder / "interface.json").read_text())
        _, *sections = re.split(r"(?m)^## (\w+)", (self.folder / "docs.md").read_text())
        self.pages = dict(zip(sections[::2], sections[1::2], strict=True))

    def blocks(self, page, language):
        return re.findall(rf"```{language}\n(.*?)```", self.pages[page], re.DOTALL)
