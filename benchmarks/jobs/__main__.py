"""python -m benchmarks.jobs MODULE.FUNCTION ARGUMENTS_AS_JSON prints the function's result."""

import json
import sys
from importlib import import_module

if __name__ == "__main__":
    module, _, function = sys.argv[1].partition(".")
    job = getattr(import_module(f"benchmarks.jobs.{module}"), function)
    print(json.dumps(job(**json.loads(sys.argv[2]))))
