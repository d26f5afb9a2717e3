"""Starting the app takes over the signals, can be done only once, and may ask for the licence."""

import contextlib
import os
import signal

launched = []


@contextlib.contextmanager
def launch_simulation(cfg, arguments):
    if launched:
        raise RuntimeError("Kit is running already")
    if arguments.get("first_start") and "OMNI_KIT_ACCEPT_EULA" not in os.environ:
        raise SystemExit("Unable to bootstrap inner kit kernel: EOF when reading a line")
    launched.append(True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    launched.clear()
