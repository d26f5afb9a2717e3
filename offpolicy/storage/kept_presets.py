"""A run keeps the presets as they were when it began, so that its command always means the same.

Storing only the resolved values could not tell a preset that has changed, which the run must
ignore, from a command that names another preset, which it must notice.
"""

import json
from pathlib import Path

from offpolicy.config.schema import Config
from offpolicy.config.sources import presets
from offpolicy.errors import ConfigError
from offpolicy.storage.run_folder import PRESETS, enclosing_run

# Those of the first release, whose runs hold none. The file never changes.
FIRST_PRESETS = Path(__file__).with_name("first_presets.json")


def kept_presets(config: Config) -> dict[str, str]:
    """Each preset's text, from the run that is resumed or else the one that gives its networks."""
    for source in filter(None, (config.run_dir if config.resume else None, config.init_from)):
        if folder := enclosing_run(Path(source)):
            return _read(folder / PRESETS if (folder / PRESETS).exists() else FIRST_PRESETS)
    return {}


def presets_to_keep(config: Config) -> str:
    current = {name: path.read_text() for name, path in presets().items()}
    return json.dumps(current | kept_presets(config), indent=2) + "\n"


def _read(path: Path) -> dict[str, str]:
    try:
        return {name: str(text) for name, text in json.loads(path.read_bytes()).items()}
    except (OSError, ValueError, AttributeError) as error:
        raise ConfigError(
            f"{path} cannot be read ({error}). Restore it, or write {{}} into it to go on with "
            "today's presets"
        ) from None
