import os

VERSION = int(os.environ.get("STAND_IN_VERSION", "3"))
