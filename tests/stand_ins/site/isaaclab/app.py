"""Starting the app takes over the signals, and can be done only once."""

import contextlib
import signal
from types import SimpleNamespace

from isaaclab import VERSION

launched = []


def _launch():
    if launched:
        raise RuntimeError("Kit is running already")
    launched.append(True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return SimpleNamespace(close=launched.clear)


if VERSION == 2:

    class AppLauncher:
        def __init__(self, arguments):
            if not arguments["headless"]:
                raise RuntimeError("there is no display")
            self.app = _launch()

else:

    def launch_simulation(cfg, arguments):
        return contextlib.closing(_launch())
